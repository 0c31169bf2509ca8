"""The dump: a stored format, described in docs/formats.md. Its records are in `_target/schema.py`."""

from __future__ import annotations

import hashlib
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from ..._target.recorded_calls import tensors_in
from ..._target.schema import MAX_VALUE_BYTES, CallEntry, DumpIndex, RecipeEntry

FORMAT = "torchrig-dump"
VERSION = 1
INDEX = "dump.json"
MAX_INDEX_BYTES = 512 * 2**20
CHANGED = "was changed after the capture"
STORED_FILE = re.compile(r"kernels/[0-9a-f]{16}\.(py|cpp)|values/[0-9a-f]{16}\.zlib")


@dataclass(frozen=True)
class Dump:
    folder: Path
    index: DumpIndex

    def own_files(self) -> set[str]:
        """Return the files that capture wrote, besides the index."""
        return stored_files(self.index)

    def damaged_files(self) -> dict[str, str]:
        """Return what is wrong with each stored file that is missing, or differs from the hash in its name."""
        damaged = {}
        for name in self.own_files():
            try:
                if hashlib.sha256(stored_bytes(self.folder / name)).hexdigest()[:16] != Path(name).stem:
                    damaged[name] = CHANGED
            except FileNotFoundError:
                damaged[name] = "is missing"
            except (OSError, ValueError, zlib.error) as error:
                damaged[name] = f"cannot be read ({error})"
        return damaged


@dataclass(frozen=True)
class AscendDump(Dump):
    """A folder that torch_npu wrote. Its index is derived from the kernels' modules, and is not stored."""

    captured_files: frozenset[str] = frozenset()  # Empty unless `fusion capture` had it written.

    def own_files(self) -> set[str]:
        return set(self.captured_files)

    def damaged_files(self) -> dict[str, str]:
        return {}  # torch_npu's files have no hashes.


def stored_bytes(path: Path) -> bytearray:
    """Return a stored file's contents, uncompressed. Raises ValueError as soon as they pass the limit."""
    with path.open("rb") as file:
        if path.suffix != ".zlib":  # Git on Windows rewrites line ends, which changes no code.
            data = bytearray(file.read(MAX_VALUE_BYTES + 1).replace(b"\r\n", b"\n"))
        else:
            data, inflater = bytearray(), zlib.decompressobj()
            while len(data) <= MAX_VALUE_BYTES and not inflater.eof and (chunk := file.read(2**16)):
                data += inflater.decompress(chunk, MAX_VALUE_BYTES + 1 - len(data))
    if len(data) > MAX_VALUE_BYTES:
        raise ValueError(f"it holds more than the limit of {MAX_VALUE_BYTES // 2**20} MiB")
    return data


def stored_files(index: DumpIndex) -> set[str]:
    """Return the names of the kernels' sources and the tensors' values."""
    calls: list[CallEntry | RecipeEntry] = [*index["calls"].values(), *index["recipes"].values()]
    values = {tensor["values"] for call in calls for tensor in tensors_in(call) if "values" in tensor}
    return values | {kernel["file"] for kernel in index["kernels"].values() if "file" in kernel}


def holds_calls(index: DumpIndex) -> bool:
    return any(entry["calls"] for entry in index["passes"].values())
