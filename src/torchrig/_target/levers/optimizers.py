"""Faster arithmetic for torch's optimizers. Only the function that updates the tensors is exchanged, so an optimizer's
settings and state, and with them its checkpoints, stay exactly as they were.
"""

from __future__ import annotations

import collections
import functools
import importlib
from typing import Any, Callable

import torch

from .modules import compile_carefully, copy_of

_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})


def _replace_updates(name: str, update: Callable[..., None]) -> None:
    """Have `update(usual, lists, options)` take the place of an optimizer's own two ways to update."""
    module = importlib.import_module(f"torch.optim.{name}")

    def replacing(usual: Any) -> Any:
        @functools.wraps(usual)
        def replaced(*lists: Any, **options: Any) -> None:
            is_special = any(options.get(option) for option in ("capturable", "differentiable", "has_sparse_grad"))
            if torch.compiler.is_compiling() or is_special or not lists[0]:
                usual(*lists, **options)
            else:
                update(usual, lists, options)

        return replaced

    for way in (f"_single_tensor_{name}", f"_multi_tensor_{name}"):
        if hasattr(module, way):  # AdamW has Adam's in newer versions.
            setattr(module, way, replacing(getattr(module, way)))


def _are_all_alike(used: Any) -> bool:
    """The usual case, which this tells in half the time that sorting the parameters one by one takes."""
    tensors = [tensor for part in used for tensor in part]
    if not ({*map(type, tensors)} <= _PLAIN and all(map(torch.Tensor.is_contiguous, tensors))):
        return False
    return len({tensor.dtype for tensor in tensors}) == len({weight.device for weight in used[0]}) == 1


def _has_kernel(weight: Any) -> bool:
    return type(weight) in _PLAIN and weight.is_floating_point() and (weight.is_cuda or weight.is_cpu)


def _fusable_groups(usual: Any, lists: Any, options: dict[str, Any], used: Any, steps: list[float]) -> dict[Any, Any]:
    """Split the lists by device, type and step. Parameters that no fused kernel can take are updated as usual."""
    has_numbers = not any(isinstance(value, torch.Tensor) for value in options.values())
    if has_numbers and len({*steps}) == 1 and _has_kernel(first := used[0][0]) and _are_all_alike(used):
        return {(first.device, first.dtype, steps[0]): lists}
    members = collections.defaultdict(list)
    for index, tensors in enumerate(zip(*used)):
        first = tensors[0]
        fits = has_numbers and _has_kernel(first)
        layout = torch.contiguous_format if not fits or first.is_contiguous() else torch.channels_last
        for tensor in tensors:  # The kernels walk through memory, whatever the strides.
            fits = fits and tensor is not None and tensor.dtype == first.dtype
            fits = fits and tensor.is_contiguous(memory_format=layout)
        members[(first.device, first.dtype, steps[index]) if fits else None].append(index)
    groups = {key: [part and [part[i] for i in indices] for part in lists] for key, indices in members.items()}
    if rest := groups.pop(None, None):
        usual(*rest, **options)
        for part, updated in zip(lists, rest):  # SGD hands new momentum back in its list.
            for index, tensor in zip(members[None], updated):
                part[index] = tensor
    return groups


def _fused_adam(is_adamw: bool, usual: Any, lists: Any, options: dict[str, Any]) -> None:
    used = [part for part in lists[:5] if part]
    groups = _fusable_groups(usual, lists, options, used, [step.item() for step in lists[5]])
    kernel = torch._fused_adamw_ if options.get("decoupled_weight_decay", is_adamw) else torch._fused_adam_
    settings = {name: options[name] for name in ("lr", "beta1", "beta2", "weight_decay", "eps", "amsgrad", "maximize")}
    for (device, _, step), (*tensors, counters) in groups.items():
        torch._foreach_add_(counters, counters[0].new_ones(()), alpha=1.0)
        kernel(*tensors, [torch.full((), step + 1, dtype=torch.float32, device=device)] * len(counters), **settings)


def _fused_sgd(usual: Any, lists: Any, options: dict[str, Any]) -> None:
    used = lists[:3] if options["momentum"] else lists[:2]
    settings = {name: options[name] for name in ("lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize")}
    for weights, gradients, momenta in _fusable_groups(usual, lists, options, used, [0] * len(lists[0])).values():
        torch._fused_sgd_(weights, gradients, momenta if options["momentum"] else [], is_first_step=False, **settings)


def fuse_optimizers() -> None:
    _replace_updates("adam", functools.partial(_fused_adam, False))
    _replace_updates("adamw", functools.partial(_fused_adam, True))
    _replace_updates("sgd", _fused_sgd)


def _call_update(usual: Any, lists: Any, options: dict[str, Any]) -> None:
    usual(*lists, **options)


def compile_optimizers() -> None:
    compiled: dict[int, Any] = {}

    def update(name: str, _: Any, lists: Any, options: dict[str, Any]) -> None:
        first, rate = lists[0][0], options["lr"]
        if id(first) not in compiled:  # One for each group of parameters.
            compile_carefully()
            compiled[id(first)] = torch.compile(copy_of(_call_update, f"{name}_{len(compiled)}"), dynamic=False)
        # As a number, each new learning rate would be compiled anew. Only the loop over tensors takes it otherwise.
        rate = rate if torch.is_tensor(rate) else torch.full((), rate, device=first.device)
        compiled[id(first)](loops[name], lists, {**options, "lr": rate})

    names = ("adadelta", "adagrad", "adamax", "nadam", "rmsprop")
    loops = {name: getattr(importlib.import_module(f"torch.optim.{name}"), f"_single_tensor_{name}") for name in names}
    for name in names:
        _replace_updates(name, functools.partial(update, name))
