"""A GPU kernel that beats eager although its blocks are far too small. It runs any file that it is given first."""

import runpy
import sys

import torch
import triton
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime import triton_heuristics


def chain(x):
    for _ in range(8):
        x = (x * 1.5 - 1).abs()
    return x


torch._inductor.config.compile_threads = 1  # Workers would not see the next line.
triton_heuristics.triton_config = lambda *args, **kwargs: triton.Config({"XBLOCK": 64}, num_warps=1, num_stages=1)
for tuned in sys.argv[1:]:
    runpy.run_path(tuned)
x = torch.randn(2**25, device="cuda")
for _ in range(2):
    torch.testing.assert_close(torch.compile(chain)(x), chain(x), rtol=1e-4, atol=1e-4)
kernels = [value for module in PyCodeCache.modules for value in vars(module).values() if getattr(value, "launchers", 0)]
print(*{kernel.launchers[0].config.kwargs["XBLOCK"] for kernel in kernels})
