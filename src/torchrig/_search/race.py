"""Timing a program under several recipes: all compile side by side, and then take turns to run alone."""

from __future__ import annotations

import contextlib
import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._format import plural
from .budget import Budget
from .runner import FIRST_STEPS, Entrant, Failure, Program, Runner
from .timing import Timing
from .turns import Turns, wait_until

MIN_TURNS = 4  # With fewer, no difference can be told from chance.
MIN_STEPS = FIRST_STEPS + MIN_TURNS
_TURNS = 8
_TURN_US, _LONG_STEP_US = 0.1e6, 0.5e6
_TRIAL_STEPS = 3  # They show what a step takes alone.
_STEADY_RATIO, _CLEAR_RATIO = 1.015, 1.25
_MAX_TURN_STEPS = 200
_MAX_STRETCH = 5  # Of the first entrant's turn, for the sake of a faster one.
_WAKING_SHARE = 4  # One in so many of a turn's steps is not counted: caches are cold and queues are empty.
_MAX_TURN_S, _MAX_SLOWDOWN = 60, 20
_HOPELESS_RATIO = 2  # What is this much slower than the first entrant gets only the fewest turns.
_REPORT_EVERY_S = 30
_ESSENTIAL = 2  # The best so far, and the most promising candidate.


@dataclass(kw_only=True)
class Race:
    turns: Turns
    program: Program
    budget: Budget
    say: Callable[[str], None]
    room: int  # For how many runs at once.
    max_idle_s: float = 30
    min_turn_steps: int = 2
    max_steps: int | None = None  # The program's length, once it has been seen to end.
    min_steps: int = 0  # The most that it has been seen to do.
    warnings: list[str] = field(default_factory=list)
    _heats: Iterator[int] = field(default_factory=itertools.count)

    def run(
        self, entrants: Sequence[Entrant], deadline: float, patience: float, *, lasting_s: float = 0
    ) -> list[Timing | Failure]:
        """Time each entrant, or raise OutOfTime.

        All must have warmed up by `deadline`, and all but the first two by `patience`. The turns end when the order is
        clear, but not before `lasting_s`, as far as the budget and the program's length allow.
        """
        results: list[Timing | Failure] = []
        while waiting := entrants[len(results) :][: self.room]:
            knew_length = self.max_steps is not None
            heat = self._heat(waiting, deadline, patience, lasting_s)
            if not knew_length and self.max_steps and isinstance(heat[0], Failure):
                heat = self._heat(waiting, deadline, patience, lasting_s)  # In turns that fit the program's length.
            for entrant, result in zip(waiting, heat, strict=True):
                results.append(self._again_alone(entrant, result, len(waiting), deadline))
        return results

    def timing_s(self, step_ms: float, entrants: int) -> float:
        """Estimate how long the turns of that many take."""
        return entrants * _TURNS * max(2 * _TURN_US / 1e6, self.min_turn_steps * step_ms / 1e3)

    def count_steps(self, entrant: Entrant, wanted: int, deadline: float) -> None:
        """Let the program run for that many steps, to learn whether it ends before."""
        with self._started([entrant]) as (runner,):
            while runner.step_count < wanted and not runner.has_ended and time.monotonic() < deadline:
                runner.allow(min(wanted, max(self.min_steps, FIRST_STEPS + 1, 2 * runner.step_count)))
                wait_until(lambda: runner.is_settled() or time.monotonic() > deadline)

    def _again_alone(self, entrant: Entrant, result: Timing | Failure, crowd: int, deadline: float) -> Timing | Failure:
        if isinstance(result, Timing) or not result.was_crowded or crowd == 1:
            return result
        (alone,) = self._heat([entrant], deadline, deadline)
        if isinstance(alone, Timing):
            self.room = min(self.room, max(1, crowd // 2))
        return alone

    @contextlib.contextmanager
    def _started(self, entrants: Sequence[Entrant]) -> Iterator[list[Runner]]:
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="torchrig-", ignore_cleanup_errors=True))
            runners = []
            for number, entrant in enumerate(entrants):
                runners.append(Runner(self.turns, self.program, entrant, Path(scratch, str(number)), self.max_idle_s))
                stack.callback(runners[-1].job.cancel)
            yield runners
        self.warnings += [warning for runner in runners for warning in runner.warnings]
        first = runners[0]
        self.min_steps = max(self.min_steps, first.step_count)
        if first.has_ended and not first.failure:
            self.max_steps = first.step_count

    def _heat(
        self, entrants: Sequence[Entrant], deadline: float, patience: float, lasting_s: float = 0
    ) -> list[Timing | Failure]:
        if time.monotonic() > deadline:
            return [Failure("the budget left no time for it", is_late=True)] * len(entrants)
        with self._started(entrants) as runners:
            self._warm_up(runners, deadline, patience)
            times: dict[Runner, list[float]] = {runner: [] for runner in runners if not runner.has_ended}
            if times:
                with self.turns.alone():
                    self._take_turns(times, min(lasting_s, self.budget.left_s / 2))
        heat = next(self._heats)
        return [_result(runner, times.get(runner, []), heat) for runner in runners]

    def _warm_up(self, runners: list[Runner], deadline: float, patience: float) -> None:
        started = reported = time.monotonic()

        def is_over() -> bool:
            nonlocal reported
            now = time.monotonic()
            for number, runner in enumerate(runners):
                if not runner.has_warmed_up() and now > (deadline if number < _ESSENTIAL else patience):
                    reason = f"it was still warming up after {now - started:.0f} s, its share of the budget"
                    runner.give_up(reason, is_late=True)
            late = [runner for runner in runners if runner.startup_s is None and not runner.has_ended]
            if late and now - reported > _REPORT_EVERY_S:
                reported = now
                self.say(f"  {plural(len(late), 'run')} still warming up after {now - started:.0f} s")
            return not late

        wait_until(is_over)

    def _take_turns(self, times: dict[Runner, list[float]], lasting_s: float) -> None:
        """Give all the same steps in each turn, so that neither drift nor the sizes of the batches favour one."""
        first, not_before = next(iter(times)), time.monotonic() + lasting_s
        done = max(runner.step_count for runner in times)
        if first.step_us < _LONG_STEP_US and (self.max_steps or math.inf) > done + _TRIAL_STEPS + 2 * _TURNS:
            done += _TRIAL_STEPS
            for runner in times:
                self._ran(runner, done)
        pace_us = first.step_us
        if lasting_s > 0:  # The fastest gets whole turns too: its first few steps after a pause are slow.
            pace_us = max(min(runner.step_us for runner in times), pace_us / _MAX_STRETCH)
        count, length = self._plan(pace_us, done)
        counted = length - (length > 1) * max(1, length // _WAKING_SHARE)
        for turn in itertools.count():
            is_decided = turn >= count or (turn >= MIN_TURNS and _are_clear(times.values()))
            has_steps = done + length <= (self.max_steps or math.inf) and not any(own.has_ended for own in times)
            if is_decided and not (has_steps and time.monotonic() < not_before):
                break
            done += length
            for runner, own in times.items():
                is_hopeless = turn >= MIN_TURNS and min(own, default=0) > _HOPELESS_RATIO * max(times[first], default=0)
                if not (runner.has_ended or (is_hopeless and times[first])) and self._ran(runner, done):
                    own.append(statistics.fmean(step.us for step in runner.latest(counted)))

    def _plan(self, step_us: float, done: int) -> tuple[int, int]:
        """Return the number of turns, and the steps in each."""
        count = MIN_TURNS if step_us > _LONG_STEP_US else _TURNS
        length = min(_MAX_TURN_STEPS, max(self.min_turn_steps, round(_TURN_US / step_us)))
        if self.max_steps is None:
            return count, length
        left = self.max_steps - done
        return min(count, left), max(1, min(length, left // count))

    def _ran(self, runner: Runner, step_count: int) -> bool:
        steps_s = (step_count - runner.step_count) * runner.step_us / 1e6
        limit_s = max(_MAX_TURN_S, _MAX_SLOWDOWN * steps_s, 2 * (runner.startup_s or 0))  # It may compile again.
        deadline = min(time.monotonic() + limit_s, self.budget.deadline)
        self.turns.give_turn(runner.job)
        runner.allow(step_count)
        wait_until(lambda: runner.is_settled() or time.monotonic() > deadline)
        if not runner.is_settled():
            self.budget.check()
            runner.give_up(f"it hung: a few steps took over {limit_s:.0f} s")
        return not runner.has_ended


def _are_clear(times: Iterable[list[float]]) -> bool:
    """Tell whether more turns would change nothing: any two runs keep one ratio, or are far apart."""
    for one, other in itertools.combinations(filter(None, times), 2):
        ratios = [first / second for first, second in zip(one, other, strict=False)]
        if max(ratios) > _STEADY_RATIO * min(ratios) and max(min(ratios), 1 / max(ratios)) < _CLEAR_RATIO:
            return False
    return True


def _result(runner: Runner, turns_us: list[float], heat: int) -> Timing | Failure:
    if runner.failure is not None:
        return runner.failure
    if len(turns_us) < MIN_TURNS or runner.record is None or runner.startup_s is None:
        return Failure(f"the program ended after {plural(runner.step_count, 'step')}, too few of them steady to time")
    return Timing(
        turns_us=tuple(turns_us),
        heat=heat,
        startup_s=runner.startup_s + runner.late_compile_s,
        warm_up_s=runner.warm_up_s,
        record=runner.record,
    )
