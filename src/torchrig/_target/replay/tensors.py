"""Rebuilding a described call's arguments: real indices and masks, and random values for the rest."""

from __future__ import annotations

import random
import zlib
from pathlib import Path
from typing import Any

import torch

from ..common.arguments import find_operation, leaves, span
from ..recorded_calls import has_real_floats, is_tensor, tensors_in
from ..schema import CallEntry, RecipeEntry, TensorEntry

_POOL_SIZE = 1_000_003  # A prime, so that no row repeats another.


def storage_sizes(call: CallEntry | RecipeEntry) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for tensor in tensors_in(call):
        end = (tensor["offset"] + span(tensor["shape"], tensor["stride"])) * getattr(torch, tensor["dtype"]).itemsize
        sizes[tensor["storage"]] = max(end + -end % 16, sizes.get(tensor["storage"], 0))
    return sizes


def view(memory: Any, tensor: TensorEntry) -> Any:
    return memory.view(getattr(torch, tensor["dtype"])).as_strided(tensor["shape"], tensor["stride"], tensor["offset"])


class TensorMaker:
    def __init__(self, folder: Path, recipes: dict[str, RecipeEntry]) -> None:
        self._folder = folder
        self._recipes = recipes
        self._random = random.Random(0)
        self._pools: dict[tuple[str, bool], Any] = {}

    def arguments(self, call: CallEntry | RecipeEntry, floats: str) -> tuple[list[Any], dict[str, Any], dict[int, Any]]:
        """Return a call's arguments, and the memory behind them by storage number.

        `floats` is `random`, `positive`, or `real` for those that the dump holds and random ones otherwise.
        """
        return self._arguments(call, floats, {})

    def _arguments(
        self, call: CallEntry | RecipeEntry, floats: str, recomputed: dict[str, list[Any]]
    ) -> tuple[list[Any], dict[str, Any], dict[int, Any]]:
        sizes = storage_sizes(call)
        memory: dict[int, Any] = {}

        def tensor(described: TensorEntry) -> Any:
            number, dtype = described["storage"], getattr(torch, described["dtype"])
            if number not in memory:
                memory[number] = torch.empty(sizes[number], dtype=torch.uint8, device=described["device"])
                self._fill(memory[number].view(dtype), floats == "positive")
            made = view(memory[number], described)
            if "values" in described and (floats == "real" or not has_real_floats(described)):
                self._load(made, described["values"])
            elif "range" in described:
                _fill_within(made, *described["range"])
            elif "recipe" in described:
                value = self._recompute(described["recipe"], floats, recomputed)[described["output"]]
                if value is None or value.shape != made.shape or value.device != made.device:
                    return value  # Opaque state, such as attention's seed, whose form only the real kernel knows.
                _without_repeats(made).copy_(_without_repeats(value, like=made))
            return made

        def decode(value: Any) -> Any:
            if isinstance(value, list):
                return [decode(item) for item in value]
            return tensor(value) if is_tensor(value) else scalar(value)

        return decode(call["args"]), {key: decode(value) for key, value in call["kwargs"].items()}, memory

    def _recompute(self, key: str, floats: str, recomputed: dict[str, list[Any]]) -> list[Any]:
        if key not in recomputed:
            recipe = self._recipes[key]
            args, kwargs, _ = self._arguments(recipe, floats, recomputed)
            recomputed[key] = list(leaves(find_operation(recipe["op"])(*args, **kwargs)))
        return recomputed[key]

    def _load(self, tensor: Any, name: str) -> None:
        count = span(tensor.shape, tensor.stride())
        # A traced input may have been laid out differently from the real one, so the lengths need not agree.
        data = zlib.decompressobj().decompress(
            (self._folder / name).read_bytes(), max(1, count * tensor.element_size())
        )
        count = min(count, len(data) // tensor.element_size())
        if count:
            values = torch.frombuffer(bytearray(data), dtype=tensor.dtype, count=count)
            tensor.as_strided((count,), (1,)).copy_(values)

    def _fill(self, flat: Any, positive: bool) -> None:
        if not (flat.is_floating_point() or flat.is_complex() or flat.dtype is torch.bool):
            flat.zero_()  # A valid index, where the real one is unknown.
            return
        # Drawing random numbers is slow on a CPU, so one pool is tiled, from a different start each time.
        start = self._random.randrange(_POOL_SIZE)
        tile = self._pool(str(flat.device), positive)[start : start + min(_POOL_SIZE, flat.numel())]
        tile = tile > 0 if flat.dtype is torch.bool else tile.to(flat.dtype)
        whole = flat.numel() // _POOL_SIZE * _POOL_SIZE
        if whole:
            flat[:whole].view(-1, _POOL_SIZE).copy_(tile)
        flat[whole:].copy_(tile[: flat.numel() - whole])

    def _pool(self, device: str, positive: bool) -> Any:
        if (device, positive) not in self._pools:
            pool, generator = torch.empty(_POOL_SIZE), torch.Generator().manual_seed(0)
            pool = pool.uniform_(0.1, 0.9, generator=generator) if positive else pool.normal_(generator=generator)
            self._pools[device, positive] = pool.repeat(2).to(device)
        return self._pools[device, positive]


def _fill_within(tensor: Any, low: int, high: int) -> None:
    count = span(tensor.shape, tensor.stride())
    end = min(high + 1, torch.iinfo(torch.int64).max)
    pool = torch.randint(min(low, end - 1), end, (min(count, _POOL_SIZE),), generator=torch.Generator().manual_seed(0))
    if low < 0 < high:  # It may be a divisor.
        pool[pool == 0] = 1
    tiled = pool.to(tensor.device, tensor.dtype).repeat(count // _POOL_SIZE + 1)
    tensor.as_strided((count,), (1,)).copy_(tiled[:count])


def _without_repeats(tensor: Any, like: Any = None) -> Any:
    """Narrow a tensor to its first row along each expanded dimension, so that it can be written to."""
    for dimension, (size, step) in enumerate(zip(tensor.shape, (tensor if like is None else like).stride())):
        if step == 0 and size > 1:
            tensor = tensor.narrow(dimension, 0, 1)
    return tensor


def scalar(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, text),) = value.items()
    makers: dict[str, Any] = {"float": float, "complex": complex, "device": torch.device}
    return getattr(torch, text) if kind == "torch" else makers[kind](text)
