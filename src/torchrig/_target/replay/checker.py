"""Checking a kernel's values against its slice of the graph in float64, beside that slice in the kernel's own types."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, Callable

import torch

from .. import internals
from ..common.arguments import find_operation, leaves, span
from ..common.tolerance import Agreement, Precision, Uncheckable, decide, is_float, worst_of
from ..protocol import CheckResult
from ..recorded_calls import device_of, has_real_floats, tensors_in
from ..schema import CallEntry, CheckEntry, CheckNode, CheckOutput, CheckStep, CheckValue
from .tensors import scalar

_MAX_CPU_ELEMENTS = 2**27

# Takes a call and the kind of its floating-point inputs. Gives fresh arguments, and what makes the call on them.
Prepare = Callable[[CallEntry, str], tuple[list[Any], Callable[[], Any]]]


def check_values(prepare: Prepare, check: CheckEntry, calls: dict[str, CallEntry]) -> CheckResult:
    steps = [calls[step["call"]] for step in check["steps"]]
    if device_of(steps[0]) == "cpu" and max(math.prod(n.get("size", ())) for n in check["nodes"]) > _MAX_CPU_ELEMENTS:
        return CheckResult("not-checked", reason=f"on a CPU, checks stop at {_MAX_CPU_ELEMENTS:,} elements")
    is_real = any(has_real_floats(tensor) for call in steps for tensor in tensors_in(call))
    return decide(functools.partial(_draw, prepare, check, steps), has_real_inputs=is_real)


def _draw(prepare: Prepare, check: CheckEntry, steps: list[CallEntry], inputs: str) -> Agreement:
    memory = _launch(prepare, check["steps"], steps, inputs)
    eager, reference = (_Evaluation(check, memory, wide=wide) for wide in (False, True))
    fused = [_view(memory, output) for output in check["outputs"]]
    before = [_updated_input(check, memory, output) for output in check["outputs"]]
    return worst_of(zip(fused, reference.outputs, eager.outputs, before), eager.precision)


def _updated_input(check: CheckEntry, memory: dict[str, Any], output: CheckOutput) -> Any:
    """Return the earlier values of the graph's input that an output replaces, such as a weight."""
    for step in check["steps"]:
        for place, name in step["writes"].items():
            earlier = step["reads"].get(place, ["buf"])[0]
            if name == output["value"] and "buf" not in earlier:
                replaced: CheckOutput = {**output, "value": earlier}
                return _view(memory, replaced)
    return None


def _launch(prepare: Prepare, steps: list[CheckStep], calls: list[CallEntry], inputs: str) -> dict[str, Any]:
    """Run the launches in turn. Returns the memory of each version that they took or left."""
    memory: dict[str, Any] = {}
    for step, call in zip(steps, calls):
        args, run = prepare(call, inputs)
        reads = [(_flat(args[int(place)]), name, offset) for place, (name, offset) in step["reads"].items()]
        for flat, name, offset in reads:
            if name in memory:
                count = min(len(flat), len(memory[name]) - offset)
                flat[:count].copy_(memory[name][offset : offset + count])
        memory.update({name: flat.clone() for flat, name, _ in reads if name not in memory})
        result = run()
        memory.update({name: _flat(args[int(place)]) for place, name in step["writes"].items()})
        if "returns" in step:
            memory[step["returns"]] = _flat(result)
    return memory


def _flat(argument: Any) -> Any:
    if not torch.is_tensor(argument):  # A scalar on the CPU reaches a GPU's kernel as a number.
        return torch.tensor([argument], dtype=torch.float64 if isinstance(argument, float) else torch.int64)
    return argument.as_strided((span(argument.shape, argument.stride()),), (1,))


def _view(memory: dict[str, Any], place: CheckValue | CheckNode) -> Any:
    flat = memory[place["value"]]
    offset = flat.storage_offset() + place["offset"]
    return flat.as_strided(place["size"], place["stride"], offset).to(getattr(torch, place["dtype"]))


class _Evaluation:
    """A slice of the graph, run one operation at a time. If `wide`, every floating-point type is float64."""

    def __init__(self, check: CheckEntry, memory: dict[str, Any], *, wide: bool) -> None:
        self.precision = Precision()
        self._wide = wide
        self._values: dict[int, Any] = {}
        self._copies: set[Any] = set()  # Made where the graph has a view.
        nodes, wanted = check["nodes"], [output["node"] for output in check["outputs"]]
        last_use = {source: number for number, node in enumerate(nodes) for source in _sources(node)}
        for number, node in enumerate(nodes):
            value = _view(memory, node).clone() if "value" in node else self._apply(node)
            self._values[number] = self._widened(value)
            for source in _sources(node):
                if last_use[source] == number and source not in wanted:
                    self._values.pop(source, None)
        self.outputs = [self._values[number] for number in wanted]

    def _apply(self, node: CheckNode) -> Any:
        args, kwargs = self._decode(node["args"]), {name: self._decode(v) for name, v in node["kwargs"].items()}
        if node["op"] in ("getitem", "tensor"):
            return operator.getitem(*args) if node["op"] == "getitem" else torch.tensor(*args, **kwargs)
        if "input_stride" in node and (list(args[0].stride()) != node["input_stride"] or args[0].storage_offset()):
            args[0] = args[0].new_empty_strided(args[0].shape, node["input_stride"]).copy_(args[0])
            self._copies.add(internals.storage_key(args[0]))
        if node["op"].split(".")[1].endswith("_") and any(map(self._is_copy, leaves(args[0]))):
            raise Uncheckable("it writes through a view that the reference cannot follow")
        result = find_operation(node["op"])(*args, **kwargs)
        if ".reshape." in node["op"] and internals.storage_key(result) != internals.storage_key(args[0]):
            self._copies.add(internals.storage_key(result))
        if "._foreach_" in node["op"]:  # It stands for one item of the result.
            result = (args[0] if result is None else result)[0]
        if ".empty" in node["op"] and result.is_floating_point():
            result.fill_(math.nan)  # Whatever depends on it then goes unchecked.
        self.precision.note(node["op"], args, result)
        return result

    def _is_copy(self, value: Any) -> bool:
        return bool(torch.is_tensor(value)) and internals.storage_key(value) in self._copies

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(item) for item in value]
        if isinstance(value, dict) and "node" in value:
            return self._values[value["node"]]
        if isinstance(value, dict) and "unread" in value:
            size, dtype, device = self._decode(value["unread"])
            return torch.zeros(size, dtype=dtype, device=device)
        value = scalar(value)
        return torch.float64 if self._wide and isinstance(value, torch.dtype) and value.is_floating_point else value

    def _widened(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [self._widened(item) for item in value]
        return value.double() if self._wide and is_float(value) else value


def _sources(node: CheckNode) -> Iterator[int]:
    waiting = [*node.get("args", ()), *node.get("kwargs", {}).values()]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict) and "node" in value:
            yield value["node"]
