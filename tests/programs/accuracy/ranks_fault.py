"""Two ranks train under DDP. A planted lowering makes cos 1% too large on the last one, and the mean spreads it."""

import torch
from torch._inductor import lowering

aten = torch.ops.aten
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
if rank == 1:
    torch.compiler.config.cache_key_tag += "planted cos"
    cos = lowering.lowerings[aten.cos.default]
    lowering.lowerings[aten.cos.default] = lambda x: lowering.lowerings[aten.mul.Tensor](cos(x), 1.01)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)

    def forward(self, batch):
        hidden = self.first(batch).sin()  # The fault is here.
        return self.second(hidden)


network = torch.compile(torch.nn.parallel.DistributedDataParallel(Network()))
optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
for _ in range(4):
    optimizer.zero_grad()
    loss = network(torch.randn(32, 16)).square().mean()
    loss.backward()
    optimizer.step()
    torch.distributed.all_reduce(loss.detach())
torch.distributed.destroy_process_group()
