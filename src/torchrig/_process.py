"""Starting other programs, telling how they ended, and leaving none of their processes behind."""

from __future__ import annotations

import contextlib
import locale
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ._shell import command_line

_FIRST_WINDOWS_CRASH_CODE = 0xC0000000
_POLL_S = 0.2
# A daemon leaves its parent and its process group, but keeps its environment. This variable lists a mark for each
# `started` process that it descends from.
_MARKS_VARIABLE = "TORCHRIG_STARTED_BY"
_marks: weakref.WeakKeyDictionary[subprocess.Popen[bytes], str] = weakref.WeakKeyDictionary()
# Python delivers a signal to the main thread alone. The command line sets this so that the others stop waiting too.
interrupted = threading.Event()
_deferring: list[list[BaseException]] = []  # For each open block of `interruption_deferred`, what it has yet to raise.


@dataclass(frozen=True)
class Outcome:
    state: Literal["ok", "failed", "crashed", "timed-out", "not-started"]
    stdout: str = ""
    stderr: str = ""
    code: int | None = None

    @property
    def output(self) -> str:
        return f"{self.stdout}\n{self.stderr}".strip()

    @property
    def ending(self) -> str:
        """Such as `crashed (Segmentation fault)`."""
        if self.code is None:
            return "did not finish in time" if self.state == "timed-out" else f"could not start ({self.stderr})"
        if self.state == "crashed":
            return f"crashed ({signal.strsignal(-self.code) if self.code < 0 else hex(self.code)})"
        return f"exited with code {self.code}"


def interrupt(error: BaseException) -> None:
    """Stop what is going on, from a signal's handler. Only the first signal can be deferred."""
    is_first = not interrupted.is_set()
    interrupted.set()
    if not (_deferring and is_first):
        raise error
    _deferring[-1].append(error)


@contextlib.contextmanager
def interruption_deferred() -> Iterator[None]:
    """Let a signal end the block's helpers at once, but raise its exception only after the block.

    An exception that meets the main thread while it imports, or starts a thread, can leave a lock held for ever.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pending: list[BaseException] = []
    _deferring.append(pending)
    try:
        yield
    finally:
        _deferring.pop()
        if pending:
            raise pending[0]


def run(
    command: Sequence[str] | str,
    *,
    timeout_s: float,
    environment: Mapping[str, str] | None = None,
    encoding: str | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Outcome:
    """Run a helper to its end. Not starting, failing, crashing and hanging are all different outcomes.

    Give `encoding` for a program that does not print in the locale's.
    """
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        try:
            process = stack.enter_context(
                started(command, env=environment, cwd=folder, start_new_session=True, **pipes)
            )
        except OSError as error:
            return Outcome("not-started", stderr=error.strerror or str(error))
        if (output := _output_within(process, timeout_s)) is None:
            stop_tree(process)
            stdout, stderr = _output_within(process, 2) or (b"", b"")  # A driver can keep a killed process alive.
            return Outcome("timed-out", _decode(stdout, encoding), _decode(stderr, encoding))
    return outcome_of(process.returncode, *(_decode(data, encoding) for data in output))


def outcome_of(code: int, stdout: str = "", stderr: str = "") -> Outcome:
    """Tell from an exit code whether a process succeeded, failed or crashed."""
    if code < 0 or code >= _FIRST_WINDOWS_CRASH_CODE:
        return Outcome("crashed", stdout, stderr, code)
    return Outcome("failed" if code else "ok", stdout, stderr, code)


def launchable(words: Sequence[str], environment: Mapping[str, str]) -> Sequence[str] | str:
    """The command, with its program looked up on that environment's PATH: Windows would search ours instead."""
    program = shutil.which(words[0], path=environment.get("PATH", os.defpath)) or words[0]
    if sys.platform == "win32" and program.lower().endswith((".bat", ".cmd")):  # cmd parses their arguments.
        line = command_line([program, *words[1:]], "cmd")
        return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{line}"'
    return [program, *words[1:]]


@contextlib.contextmanager
def started(
    command: Sequence[str] | str,
    *,
    env: Mapping[str, str] | None = None,
    stop_leftovers: bool = False,
    grace_s: float = 0,
    **options: Any,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process with Popen's options, and stop its tree if the block raises, or always with `stop_leftovers`."""
    mark, variables = uuid.uuid4().hex, dict(os.environ if env is None else env)
    variables[_MARKS_VARIABLE] = f"{os.environ.get(_MARKS_VARIABLE, '')} {mark}".strip()
    process = subprocess.Popen(command, env=variables, **options)
    _marks[process] = mark
    try:
        yield process
    except BaseException:
        stop_tree(process, grace_s=grace_s)
        raise
    if stop_leftovers:
        stop_tree(process, grace_s=grace_s)


def stop_tree(process: subprocess.Popen[bytes], *, grace_s: float = 0) -> None:
    """End a `started` process and all that it started. With `grace_s` they are asked first, and get that long."""
    import psutil

    for action, wait_s in ((psutil.Process.terminate, grace_s), (psutil.Process.kill, 2)):
        deadline = time.monotonic() + wait_s
        told: set[Any] = set()
        while time.monotonic() < deadline and (members := _living_tree(process)):
            for member in members - told:
                with contextlib.suppress(psutil.Error):
                    action(member)
            told |= members
            time.sleep(0.02)


def _living_tree(process: subprocess.Popen[bytes]) -> set[Any]:
    """psutil's handles on the process, its descendants and its daemons, as far as they still run."""
    import psutil

    members = set()
    for other in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_root = other.pid == process.pid and process.poll() is None
            if is_root or _marks[process] in other.environ().get(_MARKS_VARIABLE, ""):
                members |= {other, *other.children(recursive=True)}  # A child may have cleared its environment.
    process.poll()
    return members


def _output_within(process: subprocess.Popen[bytes], timeout_s: float) -> tuple[bytes, bytes] | None:
    deadline = time.monotonic() + timeout_s
    while (left_s := deadline - time.monotonic()) > 0:
        if interrupted.is_set() and (_deferring or threading.current_thread() is not threading.main_thread()):
            raise KeyboardInterrupt
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=min(left_s, _POLL_S))
    return None


def _decode(data: bytes, encoding: str | None) -> str:
    return data.decode(encoding or locale.getpreferredencoding(False), "replace").replace("\r\n", "\n")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
