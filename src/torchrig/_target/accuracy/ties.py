"""Running eager so that each decision that rounding could tip goes the other way.

One rounding can change an argmax, a router's choice or a ReLU's gradient outright. That is too rare for a more precise
run to show, so this one looks for the close calls. How far its results move is how far a tie can move anybody's.
"""

from __future__ import annotations

from typing import Any

import torch

from .. import internals
from ..internals.accuracy_hooks import OperationMode
from .record import EPSILON, Precision

_SINGLE_ROUNDINGS = 16  # What a value has gathered by the time that it is decided on.
_HALF_ROUNDINGS = 2  # Half-precision kernels sum in float32.
_MAX_SUMS = 16  # A result with more elements shows its own noise.
_KINKS = {"relu": (0,), "leaky_relu": (0,), "_prelu_kernel": (0,), "abs": (0,), "sign": (0,), "sgn": (0,)}
_COMPARISONS = ("gt", "ge", "lt", "le")
_STEPS = {"floor": 0.0, "ceil": 0.0, "trunc": 0.0, "frac": 0.0, "round": 0.5}  # Each jumps this far past an integer.
_RANKINGS = ("argmax", "argmin", "max", "min", "topk", "sort")
_POOLS = {name.format(dims): dims for name in ("max_pool{}d_with_indices", "adaptive_max_pool{}d") for dims in (2, 3)}


class TieMode(OperationMode):
    lowest_seen: Precision = "float64"

    def start(self, precision: Precision) -> None:
        is_half = EPSILON[precision] > EPSILON["float32"]
        self._margin = EPSILON[precision] * (_HALF_ROUNDINGS if is_half else _SINGLE_ROUNDINGS)
        # In half precision they are many, and any run shows some. Not so with TF32, which cuDNN may leave unused.
        self._kink_margin = self._margin / (4 if is_half and precision != "tf32" else 1)

    def forget(self, tensor: Any) -> None:
        """It keeps nothing about tensors."""

    def around(self, func: Any, args: Any, kwargs: Any) -> Any:
        x, name = args[0] if args else None, internals.operation_name(func)
        if not (isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_nested and x.numel()):
            return func(*args, **kwargs)
        if name in _RANKINGS and "out" not in kwargs and "values" not in kwargs and not x.is_complex():
            return self._ranked(func, name, args, kwargs)
        if not x.is_floating_point():
            return func(*args, **kwargs)
        if name in _COMPARISONS and "out" not in kwargs:
            return func(*args, **kwargs) ^ self._is_near(x, args[1], self._margin)
        if name in _POOLS and "out" not in kwargs:
            return self._pooled(func, _POOLS[name], args, kwargs)
        if name in ("sum", "mean"):
            return self._summed(func(*args, **kwargs), x, name)
        if (moved := self._moved(name.rstrip("_") if name != "_to_copy" else name, args, kwargs)) is not None:
            args = (x.copy_(moved) if internals.is_mutating(func) else moved, *args[1:])
        return func(*args, **kwargs)

    def _moved(self, name: str, args: Any, kwargs: Any) -> Any:
        """The first argument, with each element that is close to a jump on its other side."""
        x, dtype = args[0], kwargs.get("dtype")
        is_cut = name == "_to_copy" and dtype not in (None, torch.bool) and not dtype.is_floating_point
        if (name in _STEPS and "decimals" not in kwargs) or (is_cut and not dtype.is_complex):
            offset = _STEPS.get(name, 0.0)
            return self._mirrored(x, (x - offset).round() + offset, self._margin)
        kinks = _KINKS.get(name) or (args[1:3] if name == "hardtanh" else args[1:2] if name == "threshold" else ())
        for kink in kinks:
            x = self._mirrored(x, kink, self._kink_margin)
        return x if kinks else None

    def _mirrored(self, x: Any, edge: Any, margin: float) -> Any:
        return torch.where(self._is_near(x, edge, margin), 2 * edge - x, x)

    def _is_near(self, x: Any, edge: Any, margin: float) -> Any:
        """Whole numbers are taken to be exact, as those of a mask are."""
        return ((x - edge).abs() <= margin * _scale(x)) & (x != x.round())

    def _summed(self, result: Any, x: Any, name: str) -> Any:
        """A sum whose terms cancel, such as that of a layer norm's output, is nothing but their rounding."""
        if not 0 < result.numel() <= _MAX_SUMS or not result.is_floating_point():
            return result
        terms = x.numel() // result.numel()
        size = torch.linalg.vector_norm(x, dtype=torch.float64 if x.dtype is torch.float64 else torch.float32)
        size = size / result.numel() ** 0.5
        noise = size * (self._margin + min(self._margin, EPSILON["float32"]) * terms**0.5)
        noise = (noise / terms if name == "mean" else noise).nan_to_num(0.0, 0.0)
        return result.add_(torch.where(result.abs() < size * 0.01 / (terms if name == "mean" else 1), noise, 0))

    def _pooled(self, func: Any, dims: int, args: Any, kwargs: Any) -> Any:
        """Pool as usual, but with a window's second largest element wherever that is nearly as large."""
        x, (values, indices) = args[0], func(*args, **kwargs)
        flat, best = x.flatten(-dims), values.flatten(-dims)
        lowered = best - self._margin * torch.maximum(best.abs(), _scale(x)).nan_to_num(0.0, 0.0)
        _, others = func(flat.scatter(-1, indices.flatten(-dims), lowered).reshape(x.shape), *args[1:], **kwargs)
        seconds = flat.gather(-1, others.flatten(-dims)).reshape(values.shape)
        stays = seconds == 0  # Or this would undo what a ReLU before it was tipped to.
        return values.copy_(values.where(stays, seconds)), indices.copy_(indices.where(stays, others))

    def _ranked(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Rank as usual, but with each run of nearly equal values in reverse."""
        given = {**dict(zip(internals.parameter_names(func), args)), **kwargs}
        x, result = args[0], func(*args, **kwargs)
        is_index = name.startswith("arg")
        # Among equal whole numbers, only these two leave the order open.
        is_open = x.is_floating_point() or name == "topk" or (name == "sort" and not given.get("stable"))
        if not (is_open and x.dim() and (is_index or isinstance(result, tuple))):
            return result
        dim = given.get("dim", -1 if name in ("topk", "sort") else None)
        x, dim = (x.reshape(-1), 0) if dim is None else (x, dim)
        is_falling = given.get("largest", True) if name == "topk" else given.get("descending", "max" in name)
        values, order = x.movedim(dim, -1).sort(dim=-1, descending=is_falling, stable=True)
        count = given["k"] if name == "topk" else values.shape[-1] if name == "sort" else 1
        values, order = values[..., : 2 * count + 64], order[..., : 2 * count + 64]
        gaps = values.diff(dim=-1, prepend=values[..., :1]).abs()
        margin = self._margin * torch.maximum(values.abs(), _scale(x)) if x.is_floating_point() else 0
        is_apart = ~(gaps <= margin) | ~gaps.isfinite()
        places = torch.arange(values.shape[-1], device=x.device)
        reverse = (is_apart.cumsum(-1) * len(places) - places).argsort(dim=-1)[..., :count]
        indices = order.gather(-1, reverse).movedim(-1, dim)
        if is_index:
            return result.copy_(indices.reshape(result.shape))
        result[0].copy_(x.gather(dim, indices).reshape(result[0].shape))
        result[1].copy_(indices.reshape(result[1].shape))
        return result


def _scale(x: Any) -> Any:
    """The mean magnitude, without what a mask has added."""
    sizes = x.abs()
    return torch.where(sizes.isfinite() & (x > -9e3), sizes, 0).mean(dtype=torch.float32).to(x.dtype)
