"""What `fusion tune` lowers: the sum of the kernels, each replayed alone, as long as the whole step is no slower."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..._files import write_atomically
from ..._interpreter import Interpreter
from ..._measure.launcher import INTERRUPTED_CODES
from ..._recipes.changes import FixLaunches
from ..._reports.sharing import nameless_path
from ..._search.budget import Budget
from ..._search.engine import Attempt, Improvement, Rejected, search
from ..._search.turns import Turns
from ...errors import InputError, NothingMeasuredError, ProgramError, Terminated, TorchrigError
from .. import _pipeline
from .._capture import CaptureOptions, capture_program
from .._comparison import Comparison
from .._dump.format import AscendDump, Dump
from .._report.files import new_tuning_folder, reserve_result
from .._report.sharing import shareable
from .._whole_step import StepTiming, time_whole_step
from .candidates import candidates_for
from .changes import Candidate, Change, SearchLaunches, apply_text
from .gain import Gain, gain_between, step_loss
from .launch_configs import find_launches, searchable_kernels
from .outcome import Trial, Tuning, summary_of

_LAUNCH_SEARCH_SHARE = 0.5  # Of the time that is left. The rest is for confirming what the search finds.


@dataclass(frozen=True)
class _State:
    """The program with some changes applied, as it was captured and measured."""

    changes: tuple[Change, ...]
    dump: Dump
    comparison: Comparison
    run_s: float
    timing: StepTiming | None = None


def tune(
    command: Sequence[str],
    interpreter: Interpreter,
    output: Path,
    options: CaptureOptions,
    budget_s: float,
    say: Callable[[str], None],
) -> Tuning:
    """Search for changes that mend weak kernels, and write the file that applies them under `output`."""
    with new_tuning_folder(output) as (folder, apply), Turns(say) as turns:
        held = replace(options, hold_writes=True)
        tuning, best = _Tuner(command, interpreter, folder, apply, held, turns, Budget(budget_s), say).run()
        try:
            tuning.result = nameless_path(str(_store(best, output)))
        except (OSError, InputError) as error:
            tuning.warnings.append(f"the result for `diff` was not written: {error}")
        return tuning


def _store(comparison: Comparison, output: Path) -> Path:
    with reserve_result(output) as result:
        assert result is not None
        path = result.report("json")
        shared = shareable(replace(comparison, files={"json": str(path)}), result.output)
        write_atomically(path, json.dumps(shared.to_dict(), indent=1).encode())
    return path


@dataclass
class _Tuner:
    command: Sequence[str]
    interpreter: Interpreter
    folder: Path
    apply: Path
    options: CaptureOptions
    turns: Turns
    budget: Budget
    say: Callable[[str], None]
    width: int = 1  # A trial's replay takes as long as its compile, and must be alone.
    searched: set[str] = field(default_factory=set)  # The identities of kernels.
    tried: dict[Candidate, Candidate | Change] = field(default_factory=dict)  # With what each turned into.

    def run(self) -> tuple[Tuning, Comparison]:
        """Return the outcome, and the comparison of the program with the changes that were kept."""
        first = self._start()
        payoff, totals = first.comparison.payoff, first.comparison.totals
        tuning = Tuning(
            eager_us=payoff.uncompiled.sum_us if payoff and payoff.uncompiled else totals.original_us,
            before_us=totals.compiled_us,
            after_us=totals.compiled_us,
            apply=nameless_path(str(self.apply)),
            warnings=[*first.comparison.warnings],
            wrong=sorted(_wrong(first)),
        )
        if first.timing and first.timing.problem:
            tuning.warnings.append(f"the whole step was not timed against eager: {first.timing.problem}")
        self.keep(first)
        searched = search(self, first, self.budget, self.say)
        self._add_trials(tuning, first, searched.attempts)
        tuning.interrupted = bool(searched.interrupted_code)
        tuning.exit_code = searched.interrupted_code or (1 if tuning.wrong else 0)
        tuning.untried = list(map(str, searched.untried))
        best = searched.best.comparison
        before, after = first.comparison.step, best.step
        tuning.before_ms = before.step_ms if before else None
        tuning.after_ms, tuning.eager_ms = (after.step_ms, after.eager_ms) if after else (None, None)
        tuning.baseline = (baseline := first.comparison.files.get("json")) and nameless_path(baseline)
        tuning.summary = summary_of(tuning, first.comparison, best)
        return tuning, best

    def candidates(self, best: _State) -> list[Candidate]:
        return candidates_for(best.comparison, best.dump.index, searchable_kernels(best.dump), self.searched)

    def needed_s(self, best: _State, count: int) -> float:
        return 0.0  # Each of its runs asks the budget for itself.

    def measure(self, best: _State, candidates: Sequence[Candidate]) -> list[Improvement[_State] | Rejected]:
        (candidate,) = candidates
        self.tried[candidate] = candidate
        try:
            change = self._search_launches(best, candidate) if isinstance(candidate, SearchLaunches) else candidate
            self.tried[candidate] = change
            state = self._run((*best.changes, change), best, self._trial_name, must_differ=True)
            return [_improvement(state, _real_gain(best, state, "the total changed"))]
        except (Rejected, TorchrigError) as rejection:
            return [Rejected(str(rejection))]

    def confirm(self, best: _State, candidate: Candidate, found: Improvement[_State]) -> Improvement[_State]:
        """Measure both sides afresh, and return that gain. The first result was picked for being good."""
        try:
            before, after = self._measure_again(best, found.state, self._trial_name)
        except TorchrigError as error:
            raise Rejected(str(error)) from error
        gain = _real_gain(before, after, "a fresh measurement changed the total")
        return _improvement(replace(after, run_s=found.state.run_s), gain)

    def keep(self, state: _State) -> None:
        write_atomically(self.apply, apply_text(state.changes, state.comparison).encode())

    @property
    def _trial_name(self) -> str:
        return f"trial-{len(self.tried)}"

    def _add_trials(self, tuning: Tuning, best: _State, attempts: Sequence[Attempt[_State, Candidate]]) -> None:
        for attempt in attempts:
            trial = Trial(change=str(self.tried[attempt.candidate]), kept=False, reason=attempt.reason)
            if kept := attempt.kept:
                saved_us, compile_s = round(kept.share * tuning.after_us, 3), round(kept.state.run_s - best.run_s, 1)
                trial = replace(trial, kept=True, saved_us=saved_us, compile_s=compile_s)
                best, tuning.after_us = kept.state, round(tuning.after_us - saved_us, 3)
            tuning.trials.append(trial)

    def _start(self) -> _State:
        """Measure the program as it is. Without this there is no answer, so the budget does not cut it short."""
        self.say("Running the program as it is")
        options = replace(self.options, uncompiled=True)
        captured = capture_program(
            self.command, self.folder / "dump", self.interpreter, options, output_to_stderr=True, announce=self.say
        )
        captured.raise_if_failed()
        if isinstance(captured.dump, AscendDump):
            raise NothingMeasuredError("torch_npu's dumps cannot show what a change gains, so they cannot be tuned")
        with self.turns.alone():
            self.say("Timing its whole step")
            timing = time_whole_step(self.command, self.interpreter, announce=self.say)
            self.say("Timing its kernels")
            interpreter = _pipeline.interpreter_for(captured.dump, None)
            comparison = _pipeline.compare(captured.dump, interpreter, self.folder, timing=timing)
        if not comparison.totals.ratio:
            raise NothingMeasuredError("nothing in the program could be measured")
        return _State((), captured.dump, comparison, captured.run_s, timing)

    def _compare(self, dump: Dump, timing: StepTiming | None) -> Comparison:
        interpreter = _pipeline.interpreter_for(dump, None)
        with self.turns.alone():
            timeout_s = max(1, math.ceil(self.budget.left_s))
            return _pipeline.compare(dump, interpreter, None, lambda *_: self.budget.check(), timeout_s, timing=timing)

    def _time_step(self, name: str) -> StepTiming:
        """Time the whole step with the changes of the run of that name."""
        self.budget.check()
        try:
            with self.turns.alone():
                return time_whole_step(self.command, self.interpreter, str(self.folder / f"{name}.py"))
        except ProgramError as interruption:
            raise Terminated(interruption.exit_code - 128) from interruption

    def _search_launches(self, best: _State, wanted: SearchLaunches) -> FixLaunches:
        interpreter = _pipeline.interpreter_for(best.dump, None)
        with self.turns.alone():
            until = time.monotonic() + _LAUNCH_SEARCH_SHARE * self.budget.left_s
            found, reached = find_launches(wanted.identities, best.dump, best.comparison, interpreter, until, self.say)
        self.searched |= reached
        if not found:
            raise Rejected("it found no faster configuration" if reached else "the search failed, or ran out of time")
        return FixLaunches(tuple(found))

    def _measure_again(self, best: _State, state: _State, name: str) -> tuple[_State, _State]:
        timing = self._time_step(name)
        # Replay sees neither the host's time nor the allocator's. A launch configuration changes neither.
        is_harmless = isinstance(state.changes[-1], FixLaunches)
        if is_harmless or step_loss(best.comparison, replace(state.comparison, step=timing.step)) is None:
            before = replace(best, comparison=self._compare(best.dump, best.timing))
            return before, replace(state, comparison=self._compare(state.dump, timing), timing=timing)
        before = self._run(best.changes, best, f"{name}-before", whole_step=True)
        after = self._run(state.changes, best, f"{name}-after", whole_step=True)
        if loss := step_loss(before.comparison, after.comparison):
            raise Rejected(f"its kernels were faster, but the whole step took at least {loss:.0%} longer")
        return before, after

    def _run(
        self,
        changes: tuple[Change, ...],
        best: _State,
        name: str,
        *,
        must_differ: bool = False,
        whole_step: bool = False,
    ) -> _State:
        """Capture and measure the program with these changes."""
        dump, log, prelude = (self.folder / f"{name}{suffix}" for suffix in ("", ".log", ".py"))
        write_atomically(prelude, apply_text(changes, best.comparison).encode())
        options = replace(self.options, prelude=str(prelude), timeout_s=self.budget.left_s, log=log)
        try:
            captured = capture_program(self.command, dump, self.interpreter, options)
            captured.raise_if_failed()
            if must_differ and _launched(captured.dump) == _launched(best.dump):
                raise Rejected("it changed no kernel")  # Any gain would be noise.
            timing = self._time_step(name) if whole_step else None
            return _State(changes, captured.dump, self._compare(captured.dump, timing), captured.run_s, timing)
        except TorchrigError as error:
            self.budget.check()
            if isinstance(error, ProgramError) and error.exit_code in INTERRUPTED_CODES:
                raise Terminated(error.exit_code - 128) from error
            raise Rejected(f"the program failed; see {nameless_path(str(log))}") from error


def _improvement(state: _State, gain: Gain) -> Improvement[_State]:
    return Improvement(state, gain.share, gain.noise, f"the total fell by {gain.share:.1%}")


def _real_gain(before: _State, after: _State, what: str) -> Gain:
    """Return what was saved, or raise Rejected unless it is beyond noise."""
    _check_comparable(before, after)
    gain = gain_between(before.comparison, after.comparison)
    if gain.share <= gain.noise:
        noise = f", which is within its noise of {gain.noise:.1%}" if abs(gain.share) <= gain.noise else ""
        raise Rejected(f"{what} by {-gain.share:+.1%}{noise}")
    return gain


def _launched(dump: Dump) -> tuple[object, ...]:
    operations = Counter(call["op"] for call in dump.index["calls"].values() if "op" in call)
    return set(dump.index["kernels"]), dump.index["configs"], operations


def _wrong(state: _State) -> set[str]:
    return {row.name for row in state.comparison.kernels if row.is_wrong}


def _unmeasured(state: _State) -> Counter[object]:
    unmeasured = [row for row in state.comparison.rows if row.verdict == "not-measured"]
    return Counter((row.phase, row.calls, *sorted(op.op for op in row.original_ops)) for row in unmeasured)


def _check_comparable(before: _State, after: _State) -> None:
    """Raise Rejected if the change broke values, or if the two times are not of the same work."""
    if wrong := sorted(_wrong(after) - _wrong(before)):
        raise Rejected(f"{wrong[0]} then gives wrong values")
    if _unmeasured(after) != _unmeasured(before) or not after.comparison.totals.ratio:
        raise Rejected("the work that could be measured was then not the same")
    if sum(after.dump.index["missed"].values()) > sum(before.dump.index["missed"].values()):
        raise Rejected("less of the work could then be captured")
