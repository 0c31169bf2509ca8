"""Profiling a program: running it, and saying why if it shows no step."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .._format import plural
from .._interpreter import Interpreter
from .._measure.launcher import INTERRUPTED_CODES, command_for
from .._measure.steps import StepOptions, TimedProgram, time_steps
from ..errors import NothingMeasuredError, ProgramError
from ._profile import Profile
from ._summary import profile_of

_MAX_LISTED = 8


@contextlib.contextmanager
def profiled(
    program: Sequence[str], interpreter: Interpreter, options: StepOptions, announce: Callable[[str], None]
) -> Iterator[tuple[Profile, Path | None]]:
    """Yield a program's profile, and the trace of its observed steps, which is deleted after the block."""
    command = command_for(program, interpreter)
    with tempfile.TemporaryDirectory(prefix="torchrig-", ignore_cleanup_errors=True) as scratch:
        timed = time_steps(command, interpreter, Path(scratch), options, announce)
        yield checked_profile(timed, options), timed.processes[0].trace


def checked_profile(timed: TimedProgram, options: StepOptions) -> Profile:
    """Return the profile, or raise an error that says why the program had no steady step."""
    if not timed.processes or timed.processes[0].step is None:
        raise _without_steps(timed, options)
    return profile_of(timed)


def _without_steps(timed: TimedProgram, options: StepOptions) -> ProgramError | NothingMeasuredError:
    """Make the error for a program that had no steady step, with what was learned of it."""
    learned = " ".join([_what_ran(timed, options), *timed.problems])
    if timed.exit_code in INTERRUPTED_CODES:
        return ProgramError(f"the program was interrupted before it had a steady step. {learned}", timed.exit_code)
    if timed.exit_code:
        reason = f"the program exited with code {timed.exit_code} before it had a steady step. {learned}"
        hint = "If a broken stack is to blame, `torchrig explain -- COMMAND` names the cause."
        return ProgramError(f"{reason} {hint}", timed.exit_code)
    return NothingMeasuredError(f"the program had no steady step. {learned}")


def _what_ran(timed: TimedProgram, options: StepOptions) -> str:
    if not timed.processes:
        return "It never imported torch, or its Python is older than 3.9 or runs with -E, -I or -S."
    record = timed.processes[0].record
    if not record.callees:
        return "It called no module, compiled function, optimizer or data loader, and so nothing marks a step."
    calls = ", ".join(f"{callee.name} {plural(callee.calls, 'time')}" for callee in record.callees[:_MAX_LISTED])
    compiling = f", and compiled for {record.compile_us / 1e6:.1f} s" if record.compile_us else ""
    if options.anchor and record.anchor is None:
        return f"It never called {options.anchor}. It called {calls}{compiling}."
    return f"It called {calls}{compiling}. A step is a call that recurs, and the first two only warm up."
