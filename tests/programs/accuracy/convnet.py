"""A training run with a loader and dropout. Words on the command line switch on the rest."""

import sys

import torch
from torch import nn

WORDS = sys.argv[1:]
DEVICE = "cuda" if "cuda" in WORDS else "cpu"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.dropout, self.head = nn.Dropout(0.2), nn.Linear(16 * 7 * 7, 16)

    def forward(self, images):
        return self.head(self.dropout(self.features(images)).flatten(1))


net = Net().to(DEVICE)
if "ranks" in WORDS:
    torch.distributed.init_process_group("gloo")
    net = nn.parallel.DistributedDataParallel(net)
model = torch.compile(net, mode="reduce-overhead" if "graphs" in WORDS else None) if "compiled" in WORDS else net
optimizer = torch.optim.AdamW(net.parameters())
scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**20, enabled="float16" in WORDS)
data = torch.utils.data.TensorDataset(torch.randn(256, 3, 16, 16), torch.randint(16, (256,)))
kept = []
for _ in range(4):
    for images, labels in torch.utils.data.DataLoader(data, batch_size=32, shuffle=True):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16, enabled="float16" in WORDS):
            logits = model(images.to(DEVICE))
            loss = nn.functional.cross_entropy(logits, labels.to(DEVICE))
        scaler.scale(loss).backward()
        if not scaler.is_enabled():
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        if "evaluates" in WORDS and torch.distributed.get_rank() == 0:
            torch.compile(torch.softmax)(logits.detach(), 1)
        if "keeps" in WORDS:
            kept.append(logits.detach())
            print(float(kept[0].sum()))
torch.save(net.state_dict(), "model.pt")
