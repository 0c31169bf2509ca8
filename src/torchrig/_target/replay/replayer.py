"""Turning a described call into something that the timer can run."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any, Callable

import torch

from .. import internals
from ..common.arguments import find_operation, leaves
from ..common.wrapper_code import SOURCE_POSITIONS
from ..protocol import CallForm, CheckResult
from ..recorded_calls import device_of, has_real_floats, is_tensor, tensors_in
from ..schema import CallEntry, CheckEntry, DumpIndex
from ..timing import Case
from .checker import check_values
from .tensors import TensorMaker, view

Run = Callable[[], Any]


class Replayer:
    def __init__(self, folder: Path, dump: DumpIndex) -> None:
        internals.register_compiler_operations()
        self._folder = folder
        self._dump = dump
        self._tensors = TensorMaker(folder, dump["recipes"])
        self._building: dict[str, Callable[[], Any]] = {}

    def start_building(self, key: str) -> None:
        """Start to compile a kernel. They compile in parallel, so starting them all early saves time."""
        if key not in self._building:
            kernel = self._dump["kernels"][key]
            if "file" not in kernel:
                raise NotImplementedError(f"kernels of the kind {kernel['builder']!r} cannot be replayed")
            args = list(kernel["args"])
            args[SOURCE_POSITIONS[kernel["builder"]]] = (self._folder / kernel["file"]).read_bytes().decode()
            with internals.building_for_vectors(kernel.get("vector_bits")):
                wait = internals.start_building(kernel["builder"], args, kernel["kwargs"])
            self._building[key] = functools.cache(wait)

    def case(self, call: CallEntry) -> Case:
        """Build a call and run it once, which also compiles and tunes it."""
        if device_of(call) != "cpu" or any(map(has_real_floats, tensors_in(call))):
            return self._build(call, "real")[0]
        # Roots of negative numbers take a much slower path, and indices made from them fail. Real data would not.
        with contextlib.suppress(RuntimeError, IndexError):
            case, results = self._build(call, "random")
            if all(map(_is_finite, results)):
                return case
        return self._build(call, "positive")[0]

    def once(self, call: CallEntry, floats: str) -> tuple[list[Any], Run]:
        """Return fresh arguments, and a function that makes the call on those very tensors."""
        args, kwargs, _ = self._tensors.arguments(call, floats)
        function = self._kernel(call) if "kernel" in call else find_operation(call["op"])
        return args, functools.partial(function, *args, **kwargs)

    def check(self, check: CheckEntry) -> CheckResult:
        return check_values(self.once, check, self._dump["calls"])

    def described(self, call: CallEntry) -> CallForm | None:
        """Return what only replay can learn of a call: nothing, as our own dump says it all."""
        return None

    def _build(self, call: CallEntry, floats: str) -> tuple[Case, list[Any]]:
        args, kwargs, memory = self._tensors.arguments(call, floats)
        tensors = tensors_in(call)
        updated = {tensor["storage"] for tensor in tensors if tensor.get("role") == "updated"}
        pristine = [(memory[number], memory[number].clone()) for number in updated]
        run = _bind(self._kernel(call), call, args, kwargs) if "kernel" in call else _operation(call, args, kwargs)
        returned = run()
        written = [view(memory[tensor["storage"]], tensor) for tensor in tensors if "role" in tensor]

        def restore() -> None:
            for target, original in pristine:
                target.copy_(original)

        return Case(run, restore if pristine else None), [*leaves(returned), *written]

    def _kernel(self, call: CallEntry) -> Callable[..., Any]:
        key = call["kernel"]
        self.start_building(key)
        kernel: Callable[..., Any] = self._building[key]()
        if self._dump["kernels"][key]["builder"] == "triton":
            kernel = internals.triton_launcher(kernel, self._dump["configs"].get(key), torch.device(device_of(call)))
        return functools.partial(kernel, grid=tuple(call["grid"])) if "grid" in call else kernel


def _is_finite(value: Any) -> bool:
    if not (torch.is_tensor(value) and value.is_floating_point() and value.element_size() > 1):
        return True
    return bool(value.sum().isfinite()) or bool(value.isfinite().all())


def _bind(function: Callable[..., Any], call: CallEntry, args: list[Any], kwargs: dict[str, Any]) -> Run:
    """Bind a call's arguments. Outputs that the program allocated for it are allocated each time, as eager's are."""
    places: list[tuple[Any, Any]] = [*enumerate(call["args"]), *call["kwargs"].items()]
    storages = [tensor["storage"] for tensor in tensors_in(call)]
    new = [
        (place, tensor["shape"], tensor["stride"], getattr(torch, tensor["dtype"]))
        for place, tensor in places
        if is_tensor(tensor) and tensor.get("role") == "new-output" and storages.count(tensor["storage"]) == 1
    ]
    if not new:
        return functools.partial(function, *args, **kwargs)

    def run() -> Any:
        fresh_args, fresh_kwargs, outputs = list(args), dict(kwargs), []
        for place, shape, stride, dtype in new:
            outputs.append(torch.empty_strided(shape, stride, dtype=dtype))
            (fresh_args if isinstance(place, int) else fresh_kwargs)[place] = outputs[-1]
        function(*fresh_args, **fresh_kwargs)
        return outputs

    return run


def _operation(call: CallEntry, args: list[Any], kwargs: dict[str, Any]) -> Run:
    operation = find_operation(call["op"])
    namespace, name = call["op"].split(".")[:2]
    if call.get("gradient"):
        return _gradient(operation, args, kwargs)
    if name.startswith("_native_batch_norm_legit"):
        return _batch_norm(call["op"], args)
    if name == "native_batch_norm_backward":
        return _batch_norm_backward(args)
    if namespace == "aten" and device_of(call) == "cpu":
        for binding in internals.python_bindings(name):
            run = _bind(binding, call, args, kwargs)
            with contextlib.suppress(TypeError):
                run()
                return run
    return _bind(operation, call, args, kwargs)


def _gradient(operation: Any, args: list[Any], kwargs: dict[str, Any]) -> Run:
    source = args[0].detach().requires_grad_()
    with torch.enable_grad():
        output = next(leaves(operation(source, *args[1:], **kwargs)))
    incoming = torch.randn_like(output)
    return lambda: torch.autograd.grad(output, source, incoming, retain_graph=True)


def _batch_norm(target: str, args: list[Any]) -> Run:
    """Return batch norm as eager runs it. Tracing records the native kernel, where eager may pick cuDNN's."""
    x, weight, bias = args[:3]
    mean, var = (None, None) if target.endswith("no_stats") else args[3:5]
    training = "no_training" not in target and bool(args[-3])
    return lambda: internals.eager_batch_norm(x, weight, bias, mean, var, training, args[-1])


def _batch_norm_backward(args: list[Any]) -> Run:
    gradient, x, weight, mean, var, _, _, training, eps, wanted = args
    bias = None if weight is None else torch.zeros_like(weight)
    var = None if var is None else var.abs()
    _, saved_mean, saved_var, reserve, backend = internals.eager_batch_norm(x, weight, bias, mean, var, training, eps)
    given = (backend, x, gradient, weight, mean, var, saved_mean, saved_var, training, eps, wanted, reserve)
    return lambda: internals.eager_batch_norm_backward(*given)
