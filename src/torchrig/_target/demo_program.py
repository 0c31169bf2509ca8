"""The program that `torchrig demo` examines: a text classifier of BERT-Tiny's size, trained with default settings.

Its argument is the device, cpu or cuda. Nothing in it is made slow on purpose, but in so small a model the optimizer
and each launch weigh more than in a large one.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import nn
from torch.nn import functional

STEPS, VOCABULARY, CLASSES = 20_000, 30_522, 4


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Any) -> Any:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))  # batch, token, 3, head, channel
        attended = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind())
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))


class TinyBert(nn.Module):  # type: ignore[misc]
    def __init__(self, length: int, width: int = 128, depth: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.zeros(length, width))
        self.blocks = nn.Sequential(*(Block(width, heads=width // 64) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASSES))

    def forward(self, tokens: Any) -> Any:
        return self.head(self.blocks(self.embedding(tokens) + self.positions).mean(1))


def train(device: str) -> None:
    torch.manual_seed(0)
    batch, length = (8, 64) if device == "cpu" else (32, 128)
    texts = torch.randint(VOCABULARY, (10_000, length), device=device)  # Made up, so that nothing is downloaded.
    labels = texts[:, 0] % CLASSES
    model = torch.compile(TinyBert(length).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step in range(1, STEPS + 1):
        chosen = torch.randint(len(texts), (batch,), device=device)
        loss = functional.cross_entropy(model(texts[chosen]), labels[chosen])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 2000 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    train(sys.argv[1])
