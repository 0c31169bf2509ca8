"""The programs of profile_steps.py: models of transformers, timm, peft and PyG, with random weights.

    python benchmarks/step_models.py bert --clock

Without --clock, it runs steps until it is stopped.
"""

from __future__ import annotations

import argparse
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY = 32000
ROUNDS, ROUND_S, WARM_UP_STEPS = 5, 0.2, 5


@dataclass
class Workload:
    model: Any
    call: Callable[[Any], Any]  # Takes the compiled model. In training, it returns the loss.
    optimizer: Callable[..., Any] | None = None
    autocast: bool = True


def tokens(*shape: int) -> Any:
    return torch.randint(VOCABULARY, shape, device=DEVICE)


def bert() -> Workload:
    from transformers import BertConfig, BertModel

    ids = tokens(8, 128)
    mask = (torch.arange(128) < torch.arange(72, 129, 8)[:, None]).long().to(DEVICE)
    model = BertModel(BertConfig(vocab_size=VOCABULARY)).half()
    return Workload(model, lambda model: model(input_ids=ids, attention_mask=mask))


def convnext() -> Workload:
    images = torch.randn(8, 3, 224, 224, device=DEVICE).half()
    return Workload(importlib.import_module("timm").create_model("convnext_tiny").half(), lambda model: model(images))


def decoder(family: str) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 4}
    config = AutoConfig.for_model(family, vocab_size=VOCABULARY, num_hidden_layers=6, **sizes)
    return AutoModelForCausalLM.from_config(config)


def llama() -> Workload:
    ids = tokens(1, 32)
    options = {"attention_mask": torch.ones_like(ids), "min_new_tokens": 32, "max_new_tokens": 32, "pad_token_id": 0}
    return Workload(decoder("llama").bfloat16(), lambda model: model.generate(ids, **options))


def language_training(model: Any, batch: int) -> Workload:
    ids = tokens(batch, 512)
    return Workload(model, lambda model: model(input_ids=ids, labels=ids, use_cache=False).loss, torch.optim.AdamW)


def gpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    return language_training(GPT2LMHeadModel(GPT2Config(n_layer=6)), 8)


def qwen2() -> Workload:
    peft = importlib.import_module("peft")
    return language_training(peft.get_peft_model(decoder("qwen2"), peft.LoraConfig(target_modules="all-linear")), 4)


def classifying(model: Any, inputs: tuple[Any, ...], optimizer: Callable[..., Any], autocast: bool = True) -> Workload:
    labels = torch.randint(10, (len(inputs[0]),), device=DEVICE)
    return Workload(model, lambda model: torch.nn.functional.cross_entropy(model(*inputs), labels), optimizer, autocast)


def image_training(name: str, optimizer: Callable[..., Any]) -> Workload:
    images = torch.randn(64, 3, 224, 224, device=DEVICE)
    return classifying(importlib.import_module("timm").create_model(name), (images,), optimizer)


def graphsage() -> Workload:
    model = importlib.import_module("torch_geometric.nn").GraphSAGE(128, 256, num_layers=3, out_channels=10)
    graph = torch.randn(100_000, 128, device=DEVICE), torch.randint(100_000, (2, 1_000_000), device=DEVICE)
    return classifying(model, graph, torch.optim.Adam, autocast=False)


def tiny() -> Workload:
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 10))
    return classifying(model, (torch.randn(512, 256, device=DEVICE),), torch.optim.AdamW, autocast=False)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "bert": bert,
    "convnext": convnext,
    "llama": llama,
    "gpt2": gpt2,
    "qwen2": qwen2,
    "vit": lambda: image_training("vit_small_patch16_224", torch.optim.AdamW),
    "resnet": lambda: image_training(
        "resnet50", lambda weights, **more: torch.optim.SGD(weights, momentum=0.9, **more)
    ),
    "graphsage": graphsage,
    "tiny": tiny,
}


def compiled(workload: Workload, *, graphs: bool) -> Any:
    model = workload.model.to(DEVICE).train(workload.optimizer is not None)
    if workload.optimizer is not None or not getattr(model, "can_generate", bool)():
        return torch.compile(model, mode="reduce-overhead" if graphs else None)
    if graphs:  # transformers then compiles with CUDA graphs, but not a `forward` that is compiled already.
        model.generation_config.cache_implementation = "static"
    else:
        model.forward = torch.compile(model.forward)
    return model


def step_of(workload: Workload, model: Any, **options: bool) -> Callable[[], object]:
    if workload.optimizer is None:
        infer: Callable[[], object] = torch.no_grad()(lambda: workload.call(model))
        return infer
    optimizer = workload.optimizer([weight for weight in model.parameters() if weight.requires_grad], **options)

    def train() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=workload.autocast):
            loss = workload.call(model)
        loss.backward()
        optimizer.step()

    return train


def seconds_each(step: Callable[[], object], count: int) -> float:
    synchronize = getattr(torch, DEVICE).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    synchronize()
    return (time.perf_counter() - start) / count


def step_ms(step: Callable[[], object]) -> float:
    seconds_each(step, WARM_UP_STEPS)
    count = max(1, round(ROUND_S / seconds_each(step, 2)))
    return 1e3 * statistics.median(seconds_each(step, count) for _ in range(ROUNDS))


def report(**figures: float) -> None:
    print("\nfigures:", json.dumps(figures), file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--clock", action="store_true", help="time the step, and then again with a fused optimizer")
    parser.add_argument("--graphs", action="store_true", help="use CUDA graphs")
    parser.add_argument("--after", type=Path, help="once compiled, wait until this file exists")
    options = parser.parse_args()
    torch.manual_seed(0)
    workload = WORKLOADS[options.workload]()
    model = compiled(workload, graphs=options.graphs)
    step = step_of(workload, model)
    seconds_each(step, 1)
    torch.cuda.empty_cache()  # Many of these programs share the GPU.
    report(compiled_at=time.time())
    while options.after and not options.after.exists():
        time.sleep(0.05)
    if options.clock:
        report(step_ms=step_ms(step))
        if workload.optimizer is not None and not options.graphs:
            report(fused_ms=step_ms(step_of(workload, model, fused=True)))
        return
    count = 0
    try:
        while True:
            count += 1
            step()
    finally:
        report(steps=count)


if __name__ == "__main__":
    main()
