"""Starting the user's program under observation."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from .. import _process
from .._interpreter import Interpreter
from .._target.hold.layout import STOPPED
from .._target.observation import Observation
from .._target.observe.deadline import Deadline
from ..errors import InputError
from .held_writes import TRACKERS_OFF, FolderWatch, HeldWrites
from .hung_exits import ending_hung_exits
from .replayed_input import replayed_input
from .supervision import SUPERVISION

BOOT_SCRIPT = Path(__file__).parent.parent / "_target" / "boot" / "sitecustomize.py"
RECORDING_VARIABLE = "TORCHRIG_RECORDING"

INTERRUPTED_CODES = (128 + signal.SIGINT, 128 + signal.SIGTERM)
TIMED_OUT_CODE = 124  # As `timeout` reports it.
_GRACE_S = 5  # For processes that are asked to end.
_NOTE_S = 0.5  # For a program whose time has run out to note where it is.
_MAX_NAMED = 5


def command_for(words: Sequence[str], interpreter: Interpreter) -> list[str]:
    """A script runs in the target interpreter. Any other command is looked up beside that interpreter first."""
    if not words:
        raise InputError("name a program: `script.py [args]`, or any command after `--`")
    first = words[0]
    if first.lower().endswith((".py", ".pyw")):
        if not os.path.isfile(first):
            raise InputError(f"the script {first} does not exist")
        return [str(interpreter.executable), *words]
    if (program := shutil.which(first, path=_search_path(interpreter))) is None:
        raise InputError(f"{first} is neither a .py script nor a command that can be found")
    return [program, *words[1:]]


def _search_path(interpreter: Interpreter) -> str:
    home = interpreter.executable.parent
    folders = [str(folder) for folder in (home, home / "Scripts") if folder.is_dir()]
    return os.pathsep.join([*folders, interpreter.environment().get("PATH", os.defpath)])


def _to_stderr(text: str) -> None:
    sys.stderr.write(f"warning: {text}\n")


def launch(
    command: Sequence[str],
    interpreter: Interpreter,
    observation: Observation,
    *,
    cut_short: bool = False,
    hold_writes: bool | HeldWrites = False,
    timeout_s: float | None = None,
    log: Path | None = None,
    output_to_stderr: bool = False,
    warn: Callable[[str], None] = _to_stderr,
    variables: Mapping[str, str] | None = None,
) -> int:
    """Run a program under observation, and return its exit code, or TIMED_OUT_CODE. `log` takes all of its output.

    A program that may be `cut_short` gets no chance to end its own daemons, so they are stopped after it.
    With `hold_writes` the next run finds the same files and standard input as this one. A caller that may want the
    writes after all passes its own HeldWrites. `warn` hears of files that changed all the same, and of the line that
    the program was at when its time ran out.
    """
    environment, supervision = {**interpreter.environment(), **(variables or {})}, SUPERVISION.get()
    with contextlib.ExitStack() as stack:
        if timeout_s is not None:
            notes = stack.enter_context(tempfile.TemporaryDirectory(prefix="torchrig-held-"))
            observation = replace(observation, deadline=Deadline(time.time() + timeout_s, notes))
        if hold_writes:
            held = stack.enter_context(HeldWrites.begin()) if hold_writes is True else hold_writes
            observation = replace(observation, held_writes=str(held.folder))
            environment = {**environment, **TRACKERS_OFF}
            watch = FolderWatch(Path.cwd(), ignored=[*observation.folders, *([log] if log else [])])
            has_hung = stack.enter_context(ending_hung_exits(held.folder / STOPPED))
        stream = stack.enter_context(log.open("wb")) if log else None
        code = _run(
            command,
            _observing(environment, observation, command, interpreter),
            timeout_s,
            stop_leftovers=cut_short or timeout_s is not None,
            stdin=stack.enter_context(replayed_input(record=bool(hold_writes), is_shared=supervision is not None)),
            stdout=stream or (2 if output_to_stderr else None),
            stderr=stream,
        )
        if code and code not in INTERRUPTED_CODES and hold_writes and has_hung.is_set():
            warn("the program hung as it exited, after it had been measured, and was ended")
            code = 0
        if code is None:
            note = min(Path(notes).iterdir(), default=None)
            where = f", at {note.read_text(encoding='utf-8')}" if note else ""
            warn(f"the program was still running after {timeout_s:.0f} s{where}, and was stopped")
        if hold_writes and (hold_writes is True or held.was_cut_short) and (changed := watch.changes(held.exempted)):
            warn(_not_held(changed))
            if supervision is not None:
                supervision.escaped += changed
    return TIMED_OUT_CODE if code is None else code


def _not_held(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return (
        f"{', '.join(names[:_MAX_NAMED])}{more} changed while the program ran. Its writes were held back, but those "
        "of native libraries and of other programs cannot be"
    )


def _observing(
    environment: Mapping[str, str], observation: Observation, command: Sequence[str], interpreter: Interpreter
) -> dict[str, str]:
    variables = {
        **environment,
        RECORDING_VARIABLE: observation.to_text(),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(BOOT_SCRIPT.parent), os.environ.get("PYTHONPATH")])),
    }
    if command[0] != str(interpreter.executable):  # A shell script's `python` should be the target too.
        variables["PATH"] = _search_path(interpreter)
    return variables


def _run(command: Sequence[str], environment: dict[str, str], timeout_s: float | None, **options: Any) -> int | None:
    """Return the exit code, or None if the time ran out."""
    sys.stdout.flush()
    with contextlib.ExitStack() as stack:
        try:
            process = stack.enter_context(_process.started(command, env=environment, grace_s=_GRACE_S, **options))
        except OSError as error:
            raise InputError(f"cannot start {command[0]}: {error.strerror or error}") from error
        if (supervision := SUPERVISION.get()) is not None:
            stack.enter_context(supervision.of(process))
        with _signals_left_to(process) as received:
            try:
                status = process.wait(None if timeout_s is None else timeout_s + _NOTE_S)
            except subprocess.TimeoutExpired:
                _process.stop_tree(process)
                process.wait()
                status = None
        if received:  # Even if the program caught it, and exited with 0.
            _process.stop_tree(process, grace_s=_GRACE_S)
            return 128 + received[0]
    return status if status is None or status >= 0 else 128 - status  # As shells report death by a signal.


@contextlib.contextmanager
def _signals_left_to(process: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """Let the program end in its own way on Ctrl+C or SIGTERM, and list the signals that came."""
    received: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        received.append(number)
        # A terminal sends Ctrl+C to the program too, and a second one would break into its clean-up.
        if number != signal.SIGINT or (sys.platform != "win32" and psutil.Process().terminal() is None):
            process.send_signal(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        yield received
