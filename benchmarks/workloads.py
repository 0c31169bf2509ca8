"""The programs that the fusion benchmark captures, and an independent timing of each. Nothing here uses torchrig.

workloads.py NAME DEVICE              run the compiled step a few times
workloads.py NAME DEVICE --reference  compile at the first line read; for each later one, print timings as JSON

A file such as `torchrig fusion tune` writes may follow `--reference`, or `--with`.
"""

from __future__ import annotations

import functools
import json
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from unet import UNet

STEPS = 4


@dataclass
class Workload:
    function: Any
    batches: list[dict[str, Any]]  # A step runs each of them.
    backward_from: str | None = None  # The field of the output that the backward pass starts at.
    trains: bool = False  # Under autocast, with an optimizer.
    dynamic: bool | None = None
    gradient: list[Any] = field(default_factory=list)
    best: Callable[[], object] | None = None  # A step that compiles only the part that wins.

    def compile(self, backend: str | None) -> Callable[[], None]:
        """One step, compiled with this backend or not at all."""

        def how(function: Any) -> Any:
            return function if backend is None else torch.compile(function, backend=backend, dynamic=self.dynamic)

        update = how(torch.optim.AdamW(self.function.parameters(), lr=1e-4).step) if self.trains else None
        return functools.partial(self._step, how(self.function), update)

    def _step(self, forward: Callable[..., Any], update: Callable[[], None] | None) -> None:
        for batch in self.batches:
            device = next(iter(batch.values())).device.type
            autocast = torch.autocast(device, torch.bfloat16, enabled=update is not None)
            with torch.set_grad_enabled(self.backward_from is not None), autocast:
                output = forward(**batch)
            if self.backward_from is not None:
                start = getattr(output, self.backward_from, output)
                self.gradient = self.gradient or [torch.randn_like(start)]
                start.backward(self.gradient[0])
                if update is not None:
                    update()
                self.function.zero_grad()


def model(name: str, device: str) -> Workload:
    """Models with random weights. A CPU gets smaller batches, and float32."""
    gpu = device != "cpu"
    dtype = torch.bfloat16 if gpu and name != "training" else torch.float32

    def tokens(length: int) -> Any:
        return torch.randint(0, 30000, (8, length) if gpu else (1, length // 4), device=device)

    def images(count: int, channels: int, side: int) -> Any:
        return torch.randn(count if gpu else 2, channels, side, side, device=device, dtype=dtype)

    with torch.device(device):
        if name == "unet":
            batch = {"x": images(16, 4, 64 if gpu else 16), "time": torch.rand(16 if gpu else 2)}
            work = Workload(UNet(), [batch], "output")
        else:
            work = transformers_model(name, tokens, images)
    work.function.to(dtype).train(work.backward_from is not None)
    return work


def transformers_model(name: str, tokens: Callable[[int], Any], images: Callable[[int, int, int], Any]) -> Workload:
    import transformers

    llama = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "use_cache": False}
    if name == "training":
        ids, config = tokens(1024), transformers.GPT2Config(n_layer=2, use_cache=False)
        return Workload(transformers.GPT2LMHeadModel(config), [{"input_ids": ids, "labels": ids}], "loss", trains=True)
    if name.startswith("gpt2"):  # Or, for instance, gpt2-20 for twenty layers.
        config = transformers.GPT2Config(n_layer=int(name[5:] or 4), use_cache=False)
        return Workload(transformers.GPT2Model(config), [{"input_ids": tokens(1024)}], "last_hidden_state")
    if name == "llama":
        config = transformers.LlamaConfig(num_hidden_layers=2, **llama)
        return Workload(transformers.LlamaModel(config), [{"input_ids": tokens(1024)}], "last_hidden_state")
    if name == "decoder":
        batches = [{"input_ids": tokens(length)} for length in (384, 640, 1000)]
        return Workload(
            transformers.LlamaModel(transformers.LlamaConfig(num_hidden_layers=2, **llama)), batches, dynamic=True
        )
    if name == "resnet18":
        config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
        return Workload(
            transformers.ResNetForImageClassification(config), [{"pixel_values": images(64, 3, 224)}], "logits"
        )
    if name == "vit":
        config = transformers.ViTConfig(num_hidden_layers=4)
        return Workload(
            transformers.ViTForImageClassification(config), [{"pixel_values": images(64, 3, 224)}], "logits"
        )
    return Workload(transformers.BertModel(transformers.BertConfig(num_hidden_layers=4)), [{"input_ids": tokens(512)}])


def six_pointwise(x: Any) -> Any:
    return ((x * 2 + 1).relu() * x - 3).abs()


KNOWN_ANSWERS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...], Any]] = {
    "log_softmax": (lambda x: x.log_softmax(-1), (4096, 50257), torch.bfloat16),
    "gelu": (lambda x: torch.nn.functional.gelu(x), (16384, 8192), torch.bfloat16),
    "softmax": (lambda x: x.softmax(-1), (32768, 8192), torch.float32),
    "tanh": (lambda x: x.tanh(), (2**20,), torch.float32),
    "six-pointwise": (six_pointwise, (2**22,), torch.float32),
}


def build(name: str, device: str) -> Workload:
    torch.manual_seed(0)
    if name == "mixed":
        return mixed(device)
    if name not in KNOWN_ANSWERS:
        return model(name, device)
    function, shape, dtype = KNOWN_ANSWERS[name]
    if device == "cpu":
        torch.set_num_threads(1)
    return Workload(function, [{"x": torch.randn(shape, dtype=dtype, device=device)}])


def mixed(device: str) -> Workload:
    """A kernel that loses and a kernel that wins, in one graph."""
    names = ("tanh", "six-pointwise") if device == "cpu" else ("log_softmax", "softmax")
    loser, winner = (build(name, device) for name in names)
    x, y, compiled = loser.batches[0]["x"], winner.batches[0]["x"], torch.compile(winner.function)
    return Workload(
        lambda x, y: (loser.function(x), winner.function(y)),
        [{"x": x, "y": y}],
        best=lambda: (loser.function(x), compiled(y)),
    )


def device_kernels(step: Callable[[], object]) -> dict[str, tuple[float, float]]:
    """The launches and the time of each kernel in one step, from a profile of whole steps run back to back."""
    steps = 5
    step()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        time.sleep(0.02)
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        time.sleep(0.02)
    events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    times: dict[str, list[float]] = {}
    for event in events:
        if not event.is_user_annotation:
            times.setdefault(event.name, []).append(event.device_time_total)
    return {name: (len(each) / steps, sum(each) / steps) for name, each in times.items()}


def time_steps(steps: dict[str, Callable[[], object]], device: str) -> dict[str, Any]:
    if device == "cpu":
        return {name: wall_us(step) for name, step in steps.items()}
    kernels = {name: device_kernels(step) for name, step in steps.items()}
    totals = {name: sum(us for _, us in each.values()) for name, each in kernels.items()}
    return {**totals, "kernels": kernels["compiled_us"]}


def wall_us(step: Callable[[], object]) -> float:
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < 0.2:
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6


def serve_reference(work: Workload, device: str) -> None:
    steps: dict[str, Callable[[], object]] = {
        "uncompiled_us": work.compile(None),
        "graph_us": work.compile("eager"),
        "compiled_us": work.compile("inductor"),
        **({"best_us": work.best} if work.best else {}),
    }
    for name, step in steps.items():
        if name == "compiled_us":
            sys.stdin.readline()
        for _ in range(2):
            step()
        if device != "cpu":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    print("[]", flush=True)
    while sys.stdin.readline():
        print(json.dumps([time_steps(steps, device) for _ in range(5 if device == "cpu" else 1)]), flush=True)
        if device != "cpu":
            torch.cuda.empty_cache()


def main(name: str, device: str, mode: str = "", tuned: str = "") -> None:
    if tuned:
        runpy.run_path(tuned)
    work = build(name, device)
    if mode == "--reference":
        serve_reference(work, device)
        return
    start = time.perf_counter()
    step = work.compile("inductor")
    for _ in range(STEPS):
        step()
        if device != "cpu":
            torch.cuda.synchronize()
    print(f"compiled and ran in {time.perf_counter() - start:.2f} s", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # An orderly exit can wait minutes for Inductor's compile workers.
