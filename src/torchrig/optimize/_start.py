"""Profiling the program as it is. It warms up whenever it can, and is timed in a turn of its own."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from .._format import first_and_more, plural
from .._measure.launcher import TIMED_OUT_CODE
from .._measure.steps import StepOptions, time_steps
from .._process import usable_cores
from .._search.race import MIN_STEPS
from .._search.runner import FIRST_STEPS, Program
from .._search.turns import Turns, wait_until
from .._target.steps.record import StepRecord
from .._target.steps.turnstile import Turnstile
from ..errors import NothingMeasuredError, ProgramError, TorchrigError
from ..profile import Profile, checked_profile
from ._traits import Traits, traits_of


@dataclass(frozen=True)
class Start:
    profile: Profile
    record: StepRecord
    traits: Traits
    host_bytes: int  # Of its largest process.
    warm_up_s: float


def profile_start(
    turns: Turns, program: Program, options: StepOptions, say: Callable[[str], None], *, may_write: bool
) -> Start:
    with tempfile.TemporaryDirectory(prefix="torchrig-", ignore_cleanup_errors=True) as scratch:
        turnstile = Turnstile(scratch)
        turnstile.allow(FIRST_STEPS)
        turnstile.expect_long_wait(True)
        held = replace(options, turnstile=scratch)
        job = turns.start(lambda: time_steps(program.command, program.interpreter, Path(scratch), held, say))
        started = job.supervision.clock()
        wait_until(lambda: job.future.done() or turnstile.waiting_pid())
        warm_up_s, host_bytes = job.supervision.clock() - started, 0
        for member in job.supervision.tree():
            with contextlib.suppress(psutil.Error):
                host_bytes = max(host_bytes, member.memory_info().rss)
        with turns.alone():
            turns.give_turn(job)
            turnstile.allow(sys.maxsize)
            wait_until(lambda: job.future.done() or turnstile.has_finished)
        wait_until(job.future.done)
        timed = job.future.result()
        if timed.exit_code == TIMED_OUT_CODE and timed.problems:
            raise NothingMeasuredError(f"the budget ran out before the program was profiled: {timed.problems[0]}")
        profile = checked_profile(timed, options)
        traits = traits_of(profile, timed.processes[0], usable_cores())
    record = timed.processes[0].record
    if profile.exit_code:
        raise ProgramError(f"the program exited with code {profile.exit_code} as it is", profile.exit_code)
    if job.supervision.escaped and not may_write:
        raise TorchrigError(
            f"{first_and_more(job.supervision.escaped)} changed while the program ran, and so every trial could change "
            "it: the writes of native libraries and of other programs cannot be held back. If that does no harm, "
            "pass --allow-writes"
        )
    if not record.stopped and record.step_count < MIN_STEPS:
        raise NothingMeasuredError(
            f"the program is too short: it has {plural(record.step_count, 'step')}, and comparing takes {MIN_STEPS}"
        )
    if not record.device:
        host_bytes = max(host_bytes, record.peak_memory_bytes or 0)
    return Start(profile, record, traits, host_bytes, warm_up_s)
