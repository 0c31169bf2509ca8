"""Fit a table with plain Adam. It has no model to compile, so `optimize` is quick on it."""

import torch

table = torch.zeros(2048, 1024, requires_grad=True)
optimizer = torch.optim.Adam([table])
for step in range(100_000):
    (table[step % 2048] - 1).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
