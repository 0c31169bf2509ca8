"""Questions about a call in a dump: its tensors, its device and its operation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .schema import Argument, Arguments, CallEntry, TensorEntry

if TYPE_CHECKING:
    from typing import TypeGuard


def is_tensor(value: Argument) -> TypeGuard[TensorEntry]:
    return isinstance(value, dict) and "shape" in value


def has_real_floats(tensor: TensorEntry) -> bool:
    return "values" in tensor and ("float" in tensor["dtype"] or "complex" in tensor["dtype"])


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _values(item)
    else:
        yield value


def _arguments(call: CallEntry | Arguments) -> Iterator[Any]:
    return _values([call.get("args", []), list(call.get("kwargs", {}).values())])


def tensors_in(call: CallEntry | Arguments) -> list[TensorEntry]:
    return [value for value in _arguments(call) if is_tensor(value)]


def device_of(call: CallEntry) -> str:
    """Return the device that a call runs on. Scalars on the CPU may take part in a call on a GPU."""
    devices = [str(value["device"]) for value in _arguments(call) if isinstance(value, dict) and "device" in value]
    device = next((device for device in devices if device != "cpu"), "cpu")
    return "cuda:0" if device == "cuda" else device


def is_collective(call: CallEntry) -> bool:
    return call.get("op", "").startswith(("c10d", "_c10d_functional", "_dtensor", "symm_mem"))


def operation_name(call: CallEntry) -> str:
    """Return `gelu` for ATen's operations, and `library::name` for any other."""
    namespace, name = call["op"].split(".")[:2]
    if name.startswith("_native_batch_norm_legit"):  # Tracing's stand-in for what eager runs.
        name = "native_batch_norm"
    if call.get("gradient"):
        name += "_backward"
    return name if namespace == "aten" else f"{namespace}::{name}"
