"""Capture leaves a program's compilations alone, and its baseline is what eager runs."""

import contextlib
import json
from collections import Counter

import pytest
import torch
from torch._dynamo.utils import counters

from torchrig import fusion
from torchrig._target.capture.journal import Journal
from torchrig._target.capture.uncompiled import EagerCalls
from torchrig._target.internals import observe_operations
from torchrig._target.recorded_calls import operation_name


@pytest.mark.slow
def test_a_graph_that_the_program_compiles_twice_comes_from_the_cache_and_is_recorded(tmp_path):
    def square(x):
        return x @ x

    x, hits = torch.randn(8, 8), counters["aot_autograd"]["autograd_cache_hit"]
    with fusion.capture(tmp_path):
        for _ in range(2):
            torch.compiler.reset()
            assert torch.allclose(torch.compile(square)(x), x @ x)
    index = json.loads((tmp_path / "dump.json").read_bytes())
    assert counters["aot_autograd"]["autograd_cache_hit"] == hits + 1
    assert (index["missed"], [(p["calls"], len(p["launches"])) for p in index["passes"].values()]) == ({}, [(2, 1)])


@pytest.mark.parametrize(("name", "dimension"), [("cumprod", [1]), ("prod", [1]), ("prod", [])])
def test_an_observed_product_has_one_backward_operation(tmp_path, name, dimension):
    seen = Counter()
    with contextlib.closing(Journal(tmp_path)) as journal:
        calls = EagerCalls(journal)

        def operation(func, args, kwargs):
            seen[calls.define(func, args, kwargs)] += 1
            return func(*args, **kwargs)

        x = torch.rand(2, 5, requires_grad=True)
        incoming = torch.ones_like(getattr(x, name)(*dimension))
        with observe_operations(operation):
            torch.autograd.grad(getattr(x, name)(*dimension), x, incoming)
    records = map(json.loads, next(tmp_path.glob("*.jsonl")).read_bytes().splitlines())
    names = {record["key"]: operation_name(record["value"]) for record in records if record.get("table") == "calls"}
    assert {names[key]: count for key, count in seen.items() if key} == {name: 1, f"{name}_backward": 1}
