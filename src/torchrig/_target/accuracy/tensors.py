"""Reading, comparing and overwriting tensors in pieces, so that little memory is needed beside them.

All of it goes by the order of the indices, so a tensor's layout makes no difference.
"""

from __future__ import annotations

import ctypes
import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .record import Distance

# In elements. A CPU is twice as fast on pieces that fit its cache, and a GPU waits for the host after each piece.
PIECE = 1 << (22 if torch.backends.cuda.is_built() else 20)
_ROW_BYTES = 1 << 13
_MASK_VALUE = -9e3  # Or less. Beside an attention mask's values any error would look small.
_SQUARABLE = (1e-15, 1e15)  # In float32.


def pieces(tensor: Any) -> Iterator[Any]:
    """Yield views that cover the tensor in order. Where they are cut depends on its shape alone."""
    if tensor.numel() <= PIECE:
        yield tensor
    elif (row := tensor[0].numel()) > PIECE:
        for part in tensor:
            yield from pieces(part)
    else:
        yield from tensor.split(PIECE // row)


def flat(piece: Any) -> Any:
    piece = piece.resolve_conj().resolve_neg().contiguous()
    return piece.as_strided((piece.numel(),), (1,))


def memory_of(vector: Any) -> Any:
    """The bytes of a flat tensor on the host, for as long as it lives. The target need not have NumPy."""
    return (ctypes.c_char * (vector.numel() * vector.element_size())).from_address(vector.data_ptr())


def fingerprint(tensor: Any) -> bytes:
    """Equal for equal tensors. Only the sums of its bytes' rows and columns leave the device."""
    digest = hashlib.blake2b(f"{tensor.dtype}{tuple(tensor.shape)}".encode(), digest_size=16)
    for piece in pieces(tensor) if tensor.numel() else ():
        data = flat(piece).view(torch.uint8)
        if whole := len(data) // _ROW_BYTES * _ROW_BYTES:
            head = data[:whole].clone() if data.storage_offset() % 8 else data[:whole]
            rows = head.view(torch.int64).view(-1, _ROW_BYTES // 8)
            sums = [rows.sum(0), rows.sum(1), (rows >> 32).sum(0)]  # In the first two, a pair of signs would cancel.
            data = torch.cat([torch.cat(sums).view(torch.uint8), data[whole:]])
        on_host = data.cpu()
        digest.update(memory_of(on_host))
    return digest.digest()


def overwrite(tensor: Any, values: Iterable[Any]) -> None:
    """Copy flat pieces in. Autograd does not notice, so a backward pass that is to come still runs."""
    for piece, value in zip(pieces(tensor.data), values):
        value = value.view(piece.shape)
        for dimension, stride in enumerate(piece.stride()):
            if stride == 0 and piece.shape[dimension] > 1:
                piece, value = piece.narrow(dimension, 0, 1), value.narrow(dimension, 0, 1)
        piece.copy_(value)


class _Norms(NamedTuple):
    squares: float = 0.0
    peak: float = 0.0

    def plus(self, values: Any) -> _Norms:
        low, high, length = torch.stack([*torch.aminmax(values), torch.linalg.vector_norm(values)]).tolist()
        peak = max(-low, high)
        if peak and not _SQUARABLE[0] < peak < _SQUARABLE[1]:
            length = peak * float(torch.linalg.vector_norm(values.double() / peak))
        return _Norms(self.squares + length * length, max(self.peak, peak))


def measure(distance: Distance, ours: Iterable[Any], eagers: Iterable[Any], befores: Iterable[Any] | None) -> None:
    """Fill in a distance from flat pieces. `befores` are those of the value before the call, if that updates it."""
    apart = whole = change = _Norms()
    count, differing, epsilon, product = 0, 0, 0.0, 0.0
    earlier = iter(befores or ())
    for our, eager in zip(ours, eagers):
        eager, before = eager.to(our.device), next(earlier, None)
        count += eager.numel()
        if not (eager.is_floating_point() or eager.is_complex()):
            distance.is_whole = True
            differing += int((our != eager).sum())
            continue
        epsilon = float(torch.finfo(eager.dtype).eps)
        wide = torch.float64 if epsilon < 1e-10 else torch.float32
        our, eager = _real(our.to(eager.dtype) if eager.is_complex() else our, wide), _real(eager, wide)
        before = None if before is None else _real(before.to(our.device), wide)
        if not bool(torch.isfinite((our - eager).sum()) & (eager.min() > _MASK_VALUE)):
            our, eager, before = _ordinary(distance, our, eager, before)
        difference, moved = our - eager, eager if before is None else (eager - before).nan_to_num(0.0, 0.0, 0.0)
        apart, whole = apart.plus(difference), whole.plus(eager)
        change = whole if before is None else change.plus(moved)
        product += float((difference * moved).sum())
    distance.count = count = max(count, 1)
    if distance.is_whole:
        distance.size = differing / count
        return
    if apart.squares * change.squares and math.isfinite(product):
        distance.alignment = product / math.sqrt(apart.squares * change.squares)
    change = change if change.peak else whole
    distance.size, distance.peak = math.sqrt(apart.squares / count), apart.peak
    distance.scale, distance.peak_scale = math.sqrt(change.squares / count), change.peak
    distance.step, distance.peak_step = epsilon * math.sqrt(whole.squares / count), epsilon * whole.peak


def _real(vector: Any, dtype: Any) -> Any:
    return (torch.view_as_real(vector).reshape(-1) if vector.is_complex() else vector).to(dtype)


def _ordinary(distance: Distance, our: Any, eager: Any, before: Any) -> tuple[Any, Any, Any]:
    """Count the elements that are not finite on one side, and zero them, with those of a mask."""
    is_finite, is_eager_finite = torch.isfinite(our), torch.isfinite(eager)
    is_equal = (our == eager) | (our.isnan() & eager.isnan())
    is_masked = (eager <= _MASK_VALUE) & (is_equal | ((eager < -1e30) & (our < -1e30)))
    distance.lost += int((~is_finite & ~is_equal & ~is_masked).sum())
    distance.gained += int((is_finite & ~is_eager_finite & ~is_masked).sum())
    distance.overflown += int((~is_eager_finite & ~is_masked).sum())
    left_out = is_masked | ~is_finite | ~is_eager_finite
    before = None if before is None else before.masked_fill(left_out, 0)
    return our.masked_fill(left_out, 0), eager.masked_fill(left_out, 0), before
