"""The programs of optimize.py: the models of step_models.py, and four for a CPU.

    python benchmarks/optimize_models.py bert by-hand

It runs steps until it is stopped. With --clock, it times a round of steps for each line of its standard input.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import sys
from collections.abc import Callable
from typing import Any

import step_models
import torch
from step_models import DEVICE, WARM_UP_STEPS, Workload, report, seconds_each

LOSS_STEP = 200
ROUND_S = 0.3 if DEVICE == "cuda" else 0.5
TEXT = "the cat sat on a mat while rain fell over distant hills and markets rose after news of cheaper energy "
WORDS = (3 * TEXT).split()
LENGTHS = (12, 30, 19, 44)  # Of the sentences in each batch. A round holds each as often.


def minilm() -> Workload:
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, lengths = AutoTokenizer.from_pretrained(name), itertools.cycle(LENGTHS)

    def embed(model: Any) -> Any:
        longest = next(lengths)
        sentences = [" ".join(WORDS[start:longest]) for start in range(8)]
        batch = tokenizer(sentences, padding=True, return_tensors="pt").to(DEVICE)
        return (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)

    return Workload(AutoModel.from_pretrained(name), embed)


def distilgpt2() -> Workload:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    prompt = AutoTokenizer.from_pretrained(name)(" ".join(WORDS[:8]), return_tensors="pt").to(DEVICE)
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "pad_token_id": 0}
    return Workload(AutoModelForCausalLM.from_pretrained(name), lambda model: model.generate(**prompt, **options))


def resnet50() -> Workload:
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    images = torch.randn(2, 3, 224, 224, device=DEVICE)
    return Workload(model, lambda model: model(images).logits.argmax(1))


class Chain(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.scales = torch.nn.Parameter(torch.ones(4, 512))
        self.head = torch.nn.Linear(512, 10)

    def forward(self, x: Any) -> Any:
        for scale in self.scales:
            x = (x * scale + 0.1).relu() * 0.9 - (x * x + 1).rsqrt() * x
        return self.head(x)


def pointwise() -> Workload:
    return step_models.classifying(Chain(), (torch.randn(2048, 512, device=DEVICE),), torch.optim.AdamW, autocast=False)


WORKLOADS = {**step_models.WORKLOADS, **{make.__name__: make for make in (minilm, distilgpt2, resnet50, pointwise)}}


def model_of(workload: Workload, way: str) -> Any:
    model = workload.model.to(DEVICE).train(workload.optimizer is not None)
    if way == "eager":
        return model
    if way == "by-hand":
        torch.backends.cudnn.benchmark = True
        model.to(memory_format=torch.channels_last)
    if way == "reduce-overhead" and workload.optimizer is None and getattr(model, "can_generate", bool)():
        model.forward = torch.compile(model.forward, mode=way)
        return model
    return step_models.compiled(workload, graphs=way != "compile")


def step_of(name: str, way: str, seed: int, losses: list[Any]) -> Callable[[], object]:
    """In training, the step adds its loss to `losses`."""
    torch.manual_seed(seed)
    workload = WORKLOADS[name]()
    model = model_of(workload, way)
    if workload.optimizer is None:
        return step_models.step_of(workload, model)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = workload.optimizer(weights, **({"fused": True} if way == "by-hand" else {}))

    def train() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=workload.autocast):
            loss = workload.call(model)
        loss.backward()
        optimizer.step()
        if len(losses) < LOSS_STEP:
            losses.append(loss.item() if len(losses) == LOSS_STEP - 1 else None)

    return train


def clock(step: Callable[[], object], cycle: int) -> None:
    seconds_each(step, WARM_UP_STEPS * cycle)
    torch.cuda.empty_cache()  # Many of these programs share the GPU.
    times_ms: list[float] = []
    report(rounds=0)
    count = 0
    while sys.stdin.readline():
        if not count:
            seconds_each(step, 1)
            count = cycle * max(1, round(ROUND_S / seconds_each(step, cycle) / cycle))
        times_ms.append(1e3 * seconds_each(step, count))
        report(**{f"round_{len(times_ms)}_ms": times_ms[-1]}, rounds=len(times_ms))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("way", choices=["eager", "compile", "reduce-overhead", "by-hand"])
    parser.add_argument("--clock", action="store_true")
    parser.add_argument("--seeds", type=int, default=0, help=f"then give the loss at step {LOSS_STEP} for this many")
    options = parser.parse_args()
    losses: list[Any] = []
    step = step_of(options.workload, options.way, 0, losses)
    while not options.clock:
        step()
    clock(step, len(LENGTHS) if options.workload == "minilm" else 1)
    for seed in range(options.seeds if losses else 0):
        if seed:
            del step
            gc.collect()
            losses = []
            step = step_of(options.workload, options.way, seed, losses)
        while len(losses) < LOSS_STEP:
            seconds_each(step, 1)  # Steps left in the GPU's queue would run on while this program is paused.
        report(**{f"loss_{seed}": losses[-1]})


if __name__ == "__main__":
    main()
