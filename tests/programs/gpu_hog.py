"""Keeps the GPU busy until it is stopped, or for two minutes. It prints a line once it has begun."""

import time

import torch

x = torch.randn(2**26, device="cuda")
end = time.monotonic() + 120
print("ready", flush=True)
while time.monotonic() < end:
    for _ in range(100):
        x.neg_()
    torch.cuda.synchronize()
