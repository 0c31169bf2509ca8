"""Making a dump: each captured process keeps a journal, and at the end they are folded into one index."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from ... import __version__
from ..._files import write_atomically
from ..._probe.gpus import probe_gpus
from ..._target.recorded_calls import device_of
from ..._target.schema import (
    ASCEND_FOLDER,
    CUT_JOURNAL,
    UNCOMPILED_JOURNAL,
    AscendManifest,
    DumpIndex,
    UncompiledFailedRecord,
)
from ...errors import InputError, NothingMeasuredError, TorchrigError, UnsupportedTorchError
from .ascend import kernel_folders
from .format import FORMAT, INDEX, VERSION, Dump, holds_calls, stored_files
from .journals import Folded, fold_journals, is_recording, recordings_in
from .load import load_dump

_LOCK = "lock"  # Held for as long as the capture runs.
_GIT_IGNORE = ".gitignore"
_log = logging.getLogger(__name__)


class NothingCompiledError(NothingMeasuredError):
    """The program ran no compiled code, and capture saw no reason."""


@dataclass
class Recording:
    destination: Path
    folder: Path  # Where processes write.
    is_over: bool = False

    @classmethod
    @contextlib.contextmanager
    def begin(cls, destination: Path) -> Iterator[Recording]:
        """Claim the folder. If the block raises, the recording is finished as a failed one."""
        destination = Path(os.path.abspath(destination))  # The program may change directory.
        recording = cls(destination, destination / f"recording-{uuid.uuid4().hex[:12]}")
        with contextlib.ExitStack() as stack:
            recording._claim(stack)
            try:
                yield recording
            except BaseException:
                with contextlib.suppress(TorchrigError, OSError):  # The first error matters more.
                    if not recording.is_over:
                        recording.finish_failed()
                raise

    def _claim(self, stack: contextlib.ExitStack) -> None:
        try:
            if not self.destination.exists():
                self.destination.mkdir(0o700, parents=True, exist_ok=True)
                stack.callback(_remove_if_empty, self.destination)
            elif not self.destination.is_dir():
                raise InputError(f"{self.destination} is a file, but a dump is a folder")
            _earlier_files(self.destination)
            self.folder.mkdir(0o700)
            stack.callback(self._clear_up)
            stack.enter_context(filelock.FileLock(self.folder / _LOCK))
            # Each takes its own lock before it looks at the others', so two can never both go on.
            if any(_is_running(other) for other in recordings_in(self.destination) if other != self.folder):
                raise InputError(f"another capture is writing to {self.destination}; wait, or name another folder")
            write_atomically(self.folder / _GIT_IGNORE, b"*\n", private=True)
        except OSError as error:
            raise InputError(f"cannot write a dump to {self.destination}: {error.strerror or error}") from error

    def _clear_up(self) -> None:
        """Remove the recording's folder, unless it holds a dump or journals that are worth reading."""
        if not (self.folder / INDEX).exists() and not any(self.folder.glob("*.jsonl")):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _drop_journals(self) -> None:
        for journal in self.folder.glob("*.jsonl"):
            journal.unlink()

    def holds_compiled_calls(self) -> bool:
        return holds_calls(fold_journals(self.folder).index)

    def advice(self) -> str:
        """Return a known cause of failure that the program met, with its fix, as the end of a sentence."""
        return _advice(fold_journals(self.folder).index)

    def drop_uncompiled_run(self, reason: str) -> None:
        for journal in self.folder.glob(f"*{UNCOMPILED_JOURNAL}"):
            journal.unlink()
        line = json.dumps(UncompiledFailedRecord(kind="uncompiled-failed", reason=reason)) + "\n"
        write_atomically(self.folder / "torchrig.jsonl", line.encode(), private=True)

    def finish(self) -> Dump:
        """Publish the dump of a program that succeeded, in the place of any earlier one."""
        return self._finish(self.destination)

    def finish_failed(self) -> Dump | None:
        """Keep what a failed program ran, if anything. An earlier dump stays, and this one is left inside it."""
        has_earlier = (self.destination / INDEX).exists() or len(recordings_in(self.destination)) > 1
        if has_earlier:
            _log.debug("chose to keep the earlier dump in %s, because this capture failed", self.destination)
        try:
            return self._finish(self.folder if has_earlier else self.destination, failed=True)
        except (NothingMeasuredError, UnsupportedTorchError):
            return None

    def _finish(self, target: Path, *, failed: bool = False) -> Dump:
        self.is_over = True
        folded = fold_journals(self.folder)
        index, ascend_root = folded.index, self.folder / ASCEND_FOLDER
        if any(self.folder.glob(f"{CUT_JOURNAL}*.jsonl")):
            raise self._unwritten("a write failed as the program ran. Is the disk full?", readable=holds_calls(index))
        if ascend_root.is_dir() and (folders := kernel_folders(ascend_root)):
            manifest = _ascend_manifest(index, folders)
            self._publish(manifest, set(manifest["ascend_files"]), ascend_root, target, readable=False)
            return load_dump(target)
        if not holds_calls(index):
            self._drop_journals()
            raise _why_empty(folded, kept=(self.destination / INDEX).exists())
        if all(device_of(call) == "cpu" for call in index["calls"].values()):
            index["gpus"] = [gpu.name for gpu in probe_gpus()[1]]
        if failed:
            index["failed"] = True
        self._publish(index, stored_files(index), self.folder, target, readable=True)
        return Dump(target, index)

    def _publish(
        self, index: DumpIndex | AscendManifest, files: set[str], source: Path, target: Path, *, readable: bool
    ) -> None:
        """Write the index and move the files to `target`. `readable` says that the journals alone make a dump."""
        try:
            # All that needs room on the disk comes first. The rest only renames and removes.
            write_atomically(self.folder / INDEX, json.dumps(index, separators=(",", ":")).encode(), private=True)
            _move(files, source, self.folder)
        except OSError as error:
            raise self._unwritten(f"{error.strerror or error}.", readable=readable) from error
        self._drop_journals()
        if target != self.folder:
            self._replace_earlier(files)

    def _unwritten(self, why: str, *, readable: bool) -> InputError:
        """Return the error for a dump that cannot be written, and drop its journals unless `compare` can read them."""
        message = f"cannot write the dump {self.destination}: {why}"
        if readable:
            return InputError(f"{message} `compare` can read the part that is in {self.folder}")
        self._drop_journals()
        return InputError(message)

    def _replace_earlier(self, files: set[str]) -> None:
        try:
            earlier = _earlier_files(self.destination) if (self.destination / INDEX).exists() else set()
            with contextlib.suppress(PermissionError):  # Another user's folder. The files in it are still private.
                self.destination.chmod(0o700)
            _move(files, self.folder, self.destination)
            if not (self.destination / _GIT_IGNORE).exists():
                os.replace(self.folder / _GIT_IGNORE, self.destination / _GIT_IGNORE)
            os.replace(self.folder / INDEX, self.destination / INDEX)
        except OSError as error:
            raise InputError(f"cannot write the dump {self.destination}: {error.strerror or error}") from error
        for name in earlier - files:
            (self.destination / name).unlink(missing_ok=True)
            _remove_if_empty((self.destination / name).parent)
        for other in recordings_in(self.destination):
            if other != self.folder and not _is_running(other):
                shutil.rmtree(other, ignore_errors=True)


def _ascend_manifest(index: DumpIndex, folders: list[Path]) -> AscendManifest:
    files = [f"{kernel.name}/{path.name}" for kernel in folders for path in kernel.iterdir() if path.is_file()]
    return {
        "format": FORMAT,
        "version": VERSION,
        "torchrig": __version__,
        "python": index["python"],
        "torch": index["torch"],
        "ascend_files": sorted(files),
    }


def _move(names: set[str], source: Path, target: Path) -> None:
    for folder in {(target / name).parent for name in names}:
        folder.mkdir(0o700, exist_ok=True)
    for name in names:
        with contextlib.suppress(PermissionError):  # Some mounts, such as FAT and SMB, have no modes.
            (source / name).chmod(0o600)
        os.replace(source / name, target / name)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _is_running(recording: Path) -> bool:
    try:
        with filelock.FileLock(recording / _LOCK, timeout=0):
            return False
    except filelock.Timeout:
        return True


def _earlier_files(destination: Path) -> set[str]:
    """Return the files of the dump that a new one would replace. Refuse any other folder that is not empty."""
    names = [path.name for path in destination.iterdir() if not is_recording(path)]
    if not names:
        return set()
    if INDEX not in names:
        raise InputError(f"{destination} already holds other files, such as {min(names)}; name a new or empty folder")
    try:
        return load_dump(destination).own_files()
    except TorchrigError as error:
        raise InputError(f"{error}; it is left as it is, so name a new or empty folder") from error


def _advice(index: DumpIndex) -> str:
    from ..._causes.catalogue import cause

    if "cause" not in index:
        return ""
    known = cause(index["cause"])
    return f". The cause is {known.id}: {known.title}. {known.fix}"


def _why_empty(folded: Folded, *, kept: bool) -> TorchrigError:
    index, unsupported = folded.index, folded.unsupported
    tail = " The earlier dump in that folder is unchanged." if kept else ""
    if "cause" in index:
        return NothingMeasuredError(f"torch.compile failed in the program{_advice(index)}{tail}")
    if unsupported:
        return UnsupportedTorchError(f"capture could not start: {unsupported[0]}.{tail}")
    if index["missed"]:
        return NothingMeasuredError(f"compiled code ran, but was not captured: {'; '.join(index['missed'])}.{tail}")
    if folded.ahead_of_time:
        return NothingMeasuredError(
            "the program uses AOTInductor, whose kernels are built into a library that capture cannot see into. To "
            f"compare the model's kernels, run it under torch.compile instead.{tail}"
        )
    if folded.uncompiled_steps:
        return NothingCompiledError(
            f"the program compiled nothing in its first {folded.uncompiled_steps:,} steps, so it was stopped. If it "
            f"runs compiled code only later, leave out the limit on steps.{tail}"
        )
    return NothingCompiledError(
        "the program compiled nothing: it never ran code that torch.compile built with Inductor. Check that it calls "
        "the compiled function, with the default backend, that TORCH_COMPILE_DISABLE and TORCHDYNAMO_DISABLE are "
        f"unset, and that Python is not started with -I, -E or -S. If so, Dynamo may have left it all to eager, "
        f"which TORCH_LOGS=graph_breaks shows.{tail}"
    )
