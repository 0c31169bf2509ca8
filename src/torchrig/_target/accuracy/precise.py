"""Running eager with about twice the digits, while the program sees its tensors in their own dtypes.

Each operation runs in float64, or in float32 for half precision. Its result is rounded into the real tensor, and what
the rounding lost is kept beside that tensor's storage, to be added back when the next operation reads it. So nothing in
the program can refuse the wider dtype, and dropout draws the very masks that it drew in eager. An operation that draws
random numbers, or has no wider kernel, runs as it is.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from .. import internals
from ..internals.accuracy_hooks import OperationMode
from . import precision
from .record import Precision, lowest
from .tensors import pieces

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_AS_THEY_ARE = (torch.Tag.nondeterministic_seeded, torch.Tag.inplace_view)
_WITHOUT_VALUES = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense", "record_stream", "is_", "_pin_memory")
# These take workspaces or fixed dtypes, and would misread wider ones without a word.
_OPAQUE = re.compile(r"attention|rnn|ctc_loss|^_fused_(adam|sgd|adagrad)|^_amp_|_scaled_|^_weight_int|grouped_mm")
_MIN_FREE_SHARE = 0.4  # With less of a GPU's memory free, what was lost is kept on the host.


class PreciseMode(OperationMode):
    def __init__(self) -> None:
        super().__init__()
        self.lowest_seen: Precision = "float64"
        self._lost: Any = WeakIdKeyDictionary()  # By storage.

    def start(self, _: Precision) -> None:
        self.lowest_seen = "float64"

    def forget(self, tensor: Any) -> None:
        """The tensor is now eager's, which is exact by definition."""
        self._lost.pop(tensor.untyped_storage(), None)

    def around(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, inputs = internals.operation_name(func), tree_leaves((args, kwargs))
        is_left = name.startswith(_WITHOUT_VALUES) or _OPAQUE.search(name)
        if func.is_view or is_left or any(tag in func.tags for tag in _AS_THEY_ARE):
            return func(*args, **kwargs)
        written = list(internals.written_arguments(func, args, kwargs))
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        if any(is_out for _, is_out in written) or not all(map(_is_dense, tensors)):
            return func(*args, **kwargs)
        dtypes = {getattr(value, "dtype", value) for value in inputs if isinstance(value, (torch.Tensor, torch.dtype))}
        if dtypes.isdisjoint(_NARROW):
            return func(*args, **kwargs)
        self._note(name, dtypes, tensors)
        wide = torch.float32 if dtypes.isdisjoint((torch.float32, torch.float64)) else torch.float64
        # The wide call goes first, and on copies, so that what the real one changes is changed once.
        exact = None
        with contextlib.suppress(RuntimeError, TypeError):
            copied = {id(tensor) for value, _ in written for tensor in tree_leaves(value)}
            wide_args, wide_kwargs = tree_map(lambda value: self._widened(value, wide, copied), (args, kwargs))
            exact = tree_leaves(func(*wide_args, **wide_kwargs))
            exact += tree_leaves([value for value, _ in internals.written_arguments(func, wide_args, wide_kwargs)])
        wide_args = wide_kwargs = None
        result = func(*args, **kwargs)
        real = [*tree_leaves(result), *tree_leaves([value for value, _ in written])]
        # An operation in place returns what it has written.
        for tensor, value in {id(pair[0]): pair for pair in zip(real, exact or [None] * len(real))}.values():
            if isinstance(tensor, torch.Tensor) and _is_dense(tensor) and tensor.numel():
                with contextlib.suppress(RuntimeError):  # Such as a lack of memory. It then stays as eager has it.
                    self._round_into(tensor, value)
        return result

    def _note(self, name: str, dtypes: set[Any], tensors: list[Any]) -> None:
        seen = [self.lowest_seen, precision.of_dtypes(dtypes)]
        if name.startswith("convolution") and tensors[0].is_cuda:
            seen.append(precision.of_setting("cudnn.conv"))
        self.lowest_seen = lowest(seen)

    def _widened(self, value: Any, wide: Any, copied: set[int]) -> Any:
        if isinstance(value, torch.dtype):
            return wide if value in _NARROW else value
        if not isinstance(value, torch.Tensor):
            return value
        if value.dtype not in _NARROW:
            return value.clone() if id(value) in copied else value
        widened = value.to(wide, copy=True)
        if (lost := self._lost_of(value)) is not None:
            for piece, lost_piece in zip(pieces(widened), pieces(lost)):
                piece.add_(lost_piece.to(value.device))
        return widened

    def _lost_of(self, tensor: Any) -> Any:
        dtype, lost = self._lost.get(storage := tensor.untyped_storage(), (None, None))
        if dtype is not tensor.dtype or lost.numel() != storage.nbytes() // tensor.element_size():
            return None
        return lost.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _round_into(self, tensor: Any, exact: Any) -> None:
        if not isinstance(exact, torch.Tensor) or exact.shape != tensor.shape:
            self.forget(tensor)
            return
        if tensor.dtype is torch.uint8 and tensor.dim() == 1:  # It may be cuDNN's opaque workspace.
            return
        tensor.copy_(exact)
        if tensor.dtype not in _NARROW:
            return
        if self._lost_of(tensor) is None:
            storage = tensor.untyped_storage()
            dtype = torch.float32 if tensor.dtype is torch.float32 else torch.bfloat16
            lost = torch.zeros(storage.nbytes() // tensor.element_size(), dtype=dtype, device=_place_for(tensor))
            self._lost[storage] = tensor.dtype, lost
        for lost_piece, exact_piece, piece in zip(*map(pieces, (self._lost_of(tensor), exact, tensor))):
            lost_piece.copy_((exact_piece - piece).nan_to_num_(0.0, 0.0, 0.0))


def _is_dense(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)


def _place_for(tensor: Any) -> Any:
    if not tensor.is_cuda:
        return tensor.device
    free, total = torch.cuda.mem_get_info(tensor.device)
    return "cpu" if free < _MIN_FREE_SHARE * total else tensor.device
