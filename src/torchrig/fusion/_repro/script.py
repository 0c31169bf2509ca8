"""A stand-alone script that times one kernel against its eager operations, for a bug report.

It needs only torch, and holds none of the program's data.
"""

from __future__ import annotations

import inspect
import os
import re
from pathlib import Path
from typing import NamedTuple

from ..._files import write_atomically
from ..._target.common.any_machine import allow_any_locale_and_folder
from ..._target.recorded_calls import device_of, has_real_floats, is_tensor, operation_name
from ..._target.schema import Argument, Arguments, CallEntry, TensorEntry
from ..._templates import render
from ...errors import InputError, NothingMeasuredError
from .._comparison import Comparison, OriginalOp, Row
from .._dump.format import AscendDump, Dump, stored_bytes
from .._dump.load import load_dump
from .._report.sharing import find_dump
from .._report.stored import read_result
from .._templates import TEMPLATES
from .likeness import Part, likeness, pooling_offset

# Before torch 2.8, a C++ kernel includes a copy of this header from a cache folder that is named after the user.
_CACHED_HEADER = re.compile(r'#include "[^"\n]*[\\/]c[a-z2-7]{51}\.h"')
_HEADER = "#include <../_inductor/codegen/cpp_prefix.h>"
_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_MIN_ID_PREFIX = 4  # Fewer characters would match an id by chance.


class _EagerCall(NamedTuple):
    """An eager operation, as source text."""

    name: str
    share: float
    function: str
    args: list[str]


def write_script(result: Path, kernel: str, output: Path | None, dump: Path | None) -> Path:
    """Write the script for the kernel of that name or id in a stored result, and return its path."""
    comparison = read_result(result)
    row = _find_row(comparison.kernels, kernel)
    loaded = load_dump(dump or find_dump(comparison.dump, result))
    if isinstance(loaded, AscendDump):
        raise InputError(f"torch_npu's dump is made of such scripts: run {loaded.folder / (row.code_file or '')}")
    if not _is_from(row, loaded):
        raise InputError(f"{result} is damaged, or its dump was captured again: {row.name} is not in {loaded.folder}")
    try:
        text = _Script(loaded).text(row, comparison)
    except (LookupError, ValueError) as error:  # Loading checks a dump's types, but not that its arguments make sense.
        raise InputError(f"the dump {loaded.folder} is damaged: {error!r}; capture it again") from error
    path = output or Path(f"repro_{row.id[:8]}.py")
    if os.path.lexists(path):
        raise InputError(f"{path} already exists; name another file with -o")
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    return path


def _find_row(rows: list[Row], wanted: str) -> Row:
    """Return the row of that name, or whose id starts so. Of several, the first is the one that weighs most."""
    found = [row for row in rows if row.name == wanted]
    if len(wanted) >= _MIN_ID_PREFIX:
        found += [row for row in rows if row.id.startswith(wanted)]
    if not found:
        names = ", ".join(row.name for row in rows[:5]) or "none"
        raise InputError(f"the result has no kernel {wanted}; it has {names}")
    return found[0]


def _is_from(row: Row, dump: Dump) -> bool:
    """Return whether the dump holds the row's kernel and all its operations."""
    calls = dump.index["calls"]
    has_ops = all(op.call in calls and "op" in calls[op.call] and op.share is not None for op in row.original_ops)
    return has_ops and row.id in calls and "kernel" in calls[row.id]


class _Script:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._damaged = dump.damaged_files()
        self._likenesses: dict[str, list[Part]] = {}
        self._pooling_offset: int | None = None  # For the kernel's arguments. Eager's come from the pool itself.
        self._recipes: dict[str, str] = {}  # Expressions, by name. Each comes after those that it uses.

    def text(self, row: Row, comparison: Comparison) -> str:
        index = self._dump.index
        call = index["calls"][row.id]
        kernel = index["kernels"][call["kernel"]]
        if "file" not in kernel or "problem" in call:
            raise NothingMeasuredError(f"{row.name} cannot be replayed: {row.reason}")
        eager = [self._eager(op, index["calls"][op.call]) for op in row.original_ops if op.call and not op.recomputed]
        self._pooling_offset = pooling_offset([index["calls"][op.call] for op in row.original_ops if op.call])
        arguments = self._arguments(call)
        source = _CACHED_HEADER.sub(_HEADER, self._stored(kernel["file"]).decode())
        return render(
            TEMPLATES,
            "repro.py",
            name=_comment(row.name),
            measured=_comment(f"{'; '.join(comparison.devices.values())}, torch {comparison.torch}"),
            row=row,
            device=repr(device_of(call)),
            settings=repr(index["settings"][call["settings"]]),
            source=f'r"""{source}"""' if '"""' not in source and source.endswith("\n") else repr(source),
            is_triton=kernel["builder"] == "triton",
            build=", ".join(
                [
                    repr(kernel["args"][0]),
                    "SOURCE",
                    *(f"{_name(name)}={value!r}" for name, value in kernel["kwargs"].items()),
                ]
            ),
            vector_bits=kernel.get("vector_bits"),
            config=repr(index["configs"].get(call["kernel"])),
            grid=repr(tuple(call["grid"])) if "grid" in call else None,
            arguments=arguments,
            eager=eager,
            needs_helpers=any(not op.function.startswith("torch.") for op in eager),
            recipes=self._recipes,
            allow_any_locale_and_folder=inspect.getsource(allow_any_locale_and_folder),
        )

    def _eager(self, op: OriginalOp, call: CallEntry) -> _EagerCall:
        if "problem" in call:
            raise NothingMeasuredError(f"eager {op.op} cannot be replayed: {call['problem']}")
        function = f"torch.ops.{_name(call['op'])}"
        name = operation_name(call)
        if call.get("gradient"):
            function = f"backward_of({function})"
        elif name == "native_batch_norm":
            function = (
                f"batch_norm(has_stats={'no_stats' not in call['op']}, may_train={'no_training' not in call['op']})"
            )
        elif name == "native_batch_norm_backward":
            function = "batch_norm_backward()"
        return _EagerCall(repr(name), op.share or 0.0, function, self._arguments(call))

    def _arguments(self, call: CallEntry | Arguments) -> list[str]:
        named = [f"{_name(name)}={self._value(value)}" for name, value in call["kwargs"].items()]
        return [*map(self._value, call["args"]), *named]

    def _value(self, value: Argument) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._value, value))}]"
        if not isinstance(value, dict):
            return repr(value)
        if is_tensor(value):
            return self._tensor(value)
        ((kind, text),) = value.items()
        if kind == "torch":
            return f"torch.{_name(text)}"
        return f"{'torch.device' if kind == 'device' else _name(kind)}({text!r})"

    def _tensor(self, tensor: TensorEntry) -> str:
        words = [
            repr(tensor["shape"]),
            repr(tensor["stride"]),
            f"torch.{_name(tensor['dtype'])}",
            repr(tensor["device"]),
        ]
        words += [f"offset={tensor['offset']}"] if tensor["offset"] else []
        words += [f"role={tensor['role']!r}"] if tensor.get("role") in ("updated", "new-output") else []
        if "values" in tensor and not has_real_floats(tensor):
            words.append(f"parts={self._likeness(tensor)!r}")
        elif "range" in tensor:
            low, high = tensor["range"]
            words.append(f"parts={[{'low': low, 'high': high}]!r}")
        elif "recipe" in tensor:
            words.append(f"like=output({self._recipe(tensor['recipe'])}, {int(tensor['output'])})")
        return f"tensor({', '.join(words)})"

    def _stored(self, name: str) -> bytearray:
        if name in self._damaged:
            raise InputError(f"the dump is damaged: {name} {self._damaged[name]}; capture it again")
        return stored_bytes(self._dump.folder / name)

    def _likeness(self, tensor: TensorEntry) -> list[Part]:
        if tensor["dtype"] == "int8" and self._pooling_offset is not None:
            return [{"low": self._pooling_offset, "high": self._pooling_offset}]
        if (key := repr(tensor)) not in self._likenesses:
            self._likenesses[key] = likeness(self._stored(tensor["values"]), tensor)
        return self._likenesses[key]

    def _recipe(self, key: str) -> str:
        if (name := _name(f"step_{key[:8]}")) not in self._recipes:
            recipe = self._dump.index["recipes"][key]
            self._recipes[name] = f"torch.ops.{_name(recipe['op'])}({', '.join(self._arguments(recipe))})"
        return name


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(f"{text!r} is no Python name")
    return text


def _comment(text: str) -> str:
    """Return the text on one line, and without what UTF-8 cannot hold."""
    return " ".join(text.split()).encode(errors="replace").decode()
