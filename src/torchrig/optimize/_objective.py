"""What `optimize` lowers: the time of the whole step, as long as the results stay right."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._files import write_atomically
from .._format import ms
from .._measure.cores import idle_cores
from .._measure.noise import STEP_TIE
from .._recipes.changes import Change, Compile, CompileBlocks, Threads
from .._recipes.writer import MadeFor, recipe_text
from .._search.budget import Budget, OutOfTime
from .._search.engine import Improvement, Rejected
from .._search.race import Race
from .._search.runner import Entrant, Failure
from .._search.timing import Saving, Timing, saving_between
from ..accuracy import Check
from ._bundles import Bundle, Bundler, Changes
from ._candidates import candidates_for
from ._gate import Gate, raise_unless_right
from ._traits import Traits

# Of the time that a round has. The rest is for checking its winner.
_LEAD_SHARE, _CHECKED_LEAD_SHARE, _OTHERS_SHARE = 0.7, 0.9, 0.55
_WARM_SHARE = 0.6  # Of a first start, that a start with warm caches is expected to take.
_MARGIN_S = 5  # For taking the turn, and for ending the runs.
_MIN_ROOM_TO_SPARE, _MIN_CORES_TO_SPARE = 3, 4
_MIN_IDLE_SHARE = 0.75  # Of the cores that the program uses.


@dataclass(frozen=True)
class State:
    changes: Changes = frozenset()
    step_ms: float = 0.0
    timing: Timing | None = None  # Of its first run.
    check: Check | None = None


@dataclass(kw_only=True)
class StepTime:
    traits: Traits
    bundler: Bundler
    race: Race
    gate: Gate
    budget: Budget
    made_for: MadeFor
    folder: Path  # For each trial's recipe and output.
    recipe: Path
    say: Callable[[str], None]
    total_steps: int | None = None  # As the user gave them.
    as_it_is: Timing | None = None
    timings: dict[Bundle, Timing] = field(default_factory=dict)
    savings: dict[Bundle, Saving] = field(default_factory=dict)  # Against the best at the time.
    checks: dict[Changes, Check] = field(default_factory=dict)
    undecided: list[Bundle] = field(default_factory=list)  # Tried, with no answer either way.
    _files: dict[Changes, Path] = field(default_factory=dict)

    @property
    def program_steps(self) -> int | None:
        return self.total_steps or self.race.max_steps

    @property
    def width(self) -> int:
        """Beside the candidates, the best so far runs, and perhaps a check. In little room they follow each other."""
        return max(1, self.race.room - 1 - self._has_spare_cores)

    @property
    def _has_spare_cores(self) -> bool:
        return self.race.room >= _MIN_ROOM_TO_SPARE and self.traits.cores >= _MIN_CORES_TO_SPARE

    def candidates(self, best: State) -> list[Bundle]:
        self.bundler.consider(candidates_for(self.traits))
        return self.bundler.bundles(best.changes, best.step_ms, has_spare_cores=self._has_spare_cores)

    def needed_s(self, best: State, count: int) -> float:
        known = best.timing or self.as_it_is
        return self._reserved_s(best, count) + (known.warm_up_s / _LEAD_SHARE if known else 0)

    def measure(self, best: State, candidates: Sequence[Bundle]) -> list[Improvement[State] | Rejected]:
        usable_s = self.budget.left_s - self._reserved_s(best, len(candidates))
        is_checked = self._has_spare_cores and candidates[0].purpose != "share"
        if is_checked:
            self.gate.begin(self.file_of(candidates[0].changes))
        else:
            self.gate.cancel()
        now = time.monotonic()
        tried = [best.changes, *(bundle.changes for bundle in candidates)]
        lead_s = usable_s * (_CHECKED_LEAD_SHARE if is_checked else _LEAD_SHARE)
        results = self.race.run(list(map(self._entrant, tried)), now + lead_s, now + usable_s * _OTHERS_SHARE)
        timed = {own: _unless_uncompiled(own, result) for own, result in zip(tried, results, strict=True)}
        self._learn(timed, candidates)
        return [self._judged(bundle, timed[best.changes], timed[bundle.changes]) for bundle in candidates]

    def confirm(self, best: State, candidate: Bundle, found: Improvement[State]) -> Improvement[State]:
        self._raise_if_barred(candidate, found)
        self.say(f"  Checking the results against eager's: {candidate}")
        try:
            check = self._check(candidate.changes)
        except OutOfTime:
            self.undecided.append(candidate)
            raise Rejected(f"{found.reason}, but the budget ran out before its results were checked") from None
        try:
            raise_unless_right(check, self.bundler.allowed)
        except Rejected as rejection:
            self.bundler.note_wrong(candidate, best.changes)
            raise Rejected(f"{found.reason}, but {rejection}") from None
        self._bar_what_only_makes_room(candidate.changes - best.changes)  # Not sooner: the check uses cores too.
        self._raise_if_barred(candidate, found)
        self.bundler.note_kept(candidate)
        return replace(found, state=replace(found.state, check=check))

    def keep(self, state: State) -> None:
        saved_ms = self.bundler.saved_ms
        notes = {
            own: f"In a trial it saved {ms(saved_ms[own])} ms a step."
            for own in state.changes
            if saved_ms.get(own, 0) > 0
        }
        self._write(self.recipe, state.changes, notes)

    def file_of(self, changes: Changes) -> Path:
        if changes not in self._files:
            self._files[changes] = self.folder / f"trial-{len(self._files) + 1}.py"
            self._write(self._files[changes], changes, {})
        return self._files[changes]

    def _write(self, path: Path, changes: Changes, notes: dict[Change, str]) -> None:
        write_atomically(path, recipe_text(self.bundler.ordered(changes), self.made_for, notes).encode())

    def _entrant(self, changes: Changes) -> Entrant:
        if not changes:
            return Entrant(None, self.folder / "as-it-is.log")
        return Entrant(self.file_of(changes), self.file_of(changes).with_suffix(".log"))

    def _raise_if_barred(self, bundle: Bundle, found: Improvement[State]) -> None:
        if reason := self.bundler.why_barred(bundle.changes):
            raise Rejected(f"{found.reason}, but {reason}")

    def _bar_what_only_makes_room(self, added: Changes) -> None:
        """Fewer threads win by far on a busy machine, and would then slow the program on an idle one."""
        used = min(self.traits.threads, self.traits.cores)
        for change in added:
            if isinstance(change, Threads) and change.count < used and idle_cores() < _MIN_IDLE_SHARE * used:
                self.bundler.bar(change, "other programs are using the cores, which alone could explain that")

    def _reserved_s(self, best: State, count: int) -> float:
        return self._last_look_s(best) + self.race.timing_s(best.step_ms, 1 + count)

    def _last_look_s(self, best: State) -> float:
        """Estimate what it takes to time the final recipe against the program as it is."""
        if best.timing is None or self.as_it_is is None:
            return 0.0
        starts_s = (_WARM_SHARE * best.timing.warm_up_s, self.as_it_is.warm_up_s)
        return (
            _MARGIN_S
            + self.race.timing_s(self.as_it_is.ms, 2)
            + (max(starts_s) if self.race.room > 1 else sum(starts_s))
        )

    def _check(self, changes: Changes) -> Check:
        if changes not in self.checks:
            self.checks[changes] = self.gate.result(self.file_of(changes))
        return self.checks[changes]

    def _learn(self, timed: dict[Changes, Timing | Failure], bundles: Sequence[Bundle]) -> None:
        if isinstance(plain := timed.get(frozenset()), Timing):
            self.as_it_is = self.as_it_is or plain
        for bundle in bundles:
            base, own = timed.get(bundle.base), timed[bundle.changes]
            if isinstance(own, Timing):
                self.timings[bundle] = own
                events = own.record.compile_events  # A program that does not compile shows these only in a trial.
                self.traits = replace(self.traits, has_breaks=self.traits.has_breaks or bool(events.breaks))
            if isinstance(base, Timing):
                saving = saving_between(base, own) if isinstance(own, Timing) else None
                saved_ms = saving.share * base.ms if saving else None
                self.bundler.note_time(bundle, saved_ms, is_gain=bool(saving and saving.is_gain))

    def _judged(self, bundle: Bundle, best: Timing | Failure, own: Timing | Failure) -> Improvement[State] | Rejected:
        if isinstance(best, Failure) or (isinstance(own, Failure) and own.is_late):
            self.undecided.append(bundle)
        if isinstance(own, Failure):
            return Rejected(own.reason)
        if isinstance(best, Failure):
            return Rejected(f"there was nothing to hold it against: without it, {best.reason}")
        saving = self.savings[bundle] = saving_between(best, own)
        went = f"the step went from {ms(best.ms)} to {ms(own.ms)} ms"
        if saving.is_gain and bundle.purpose == "offer":
            self.say(f"  Finding what it costs in precision: {bundle}")
            self._check(bundle.changes)
            return Rejected(f"{went}, but it needs --allow {self.bundler.candidate(bundle.focus[0]).flag}")
        if saving.is_gain or (bundle.purpose == "prune" and -saving.share <= STEP_TIE.margin(1.0)):
            return Improvement(
                State(bundle.changes, own.ms, own), saving.share, saving.noise * (1 - saving.share), went
            )
        doubt = "may be a real loss" if bundle.purpose == "prune" else "is within noise"
        return Rejected(went if saving.is_real else f"{went}, which {doubt}")


def _unless_uncompiled(changes: Changes, result: Timing | Failure) -> Timing | Failure:
    """What a recipe fails to compile runs in eager mode, so its bundle could gain by the other members alone."""
    if isinstance(result, Failure) or not any(isinstance(change, Compile | CompileBlocks) for change in changes):
        return result
    events = result.record.compile_events
    if events.failures and not events.graphs:
        return Failure(
            f"compiling failed: {events.failures[0].reason.rstrip('.')}; see `torchrig doctor --for compile`"
        )
    return result if result.has_compiled else Failure("it found nothing to compile")
