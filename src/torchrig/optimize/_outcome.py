"""From a finished search to its result."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from .._format import ms
from .._recipes.changes import Change
from .._reports.sharing import nameless_path
from .._search.engine import Attempt, Searched
from .._search.timing import Timing
from ..accuracy import Check
from ._bundles import Bundle
from ._objective import State, StepTime
from ._result import KeptChange, Numerics, Offer, Optimization, Trial
from ._start import Start

_STARTUP_NOISE_S, _STARTUP_NOISE_SHARE = 0.5, 0.1
_UNSTEADY_RATIO = 1.25
_LEAST_EXACT_FIRST: tuple[Numerics, ...] = ("lossy", "rounding")


@dataclass(frozen=True, kw_only=True)
class Finish:
    """The best recipe beside the program as it is."""

    state: State
    before: Timing
    after: Timing
    program_steps: int | None
    is_confirmed: bool = False
    problem: str | None = None  # Why the search's gain did not hold.

    @property
    def is_gain(self) -> bool:
        return self.problem is None and self.after.ms < self.before.ms

    @property
    def added_startup_s(self) -> float:
        return self.after.startup_s - self.before.startup_s

    @property
    def break_even_steps(self) -> int:
        return self._steps_for(self.added_startup_s)

    @property
    def is_too_short(self) -> bool:
        """Whether the program ends before it has repaid even the part of the start-up that is beyond noise."""
        sure_s = self.added_startup_s - max(_STARTUP_NOISE_S, _STARTUP_NOISE_SHARE * self.before.startup_s)
        is_slower = self.is_gain and sure_s > 0
        return is_slower and self.program_steps is not None and self.program_steps < self.break_even_steps

    def _steps_for(self, seconds: float) -> int:
        return max(0, math.ceil(1e3 * seconds / (self.before.ms - self.after.ms)))


def optimization_of(
    objective: StepTime, start: Start, searched: Searched[State, Bundle], finish: Finish | None
) -> Optimization:
    is_applied = finish is not None and finish.is_gain and not finish.is_too_short
    plain = finish.before if finish else objective.as_it_is
    before_ms, profile = plain.ms if plain else start.profile.step_ms, start.profile
    untried = [bundle for bundle in searched.untried if bundle.purpose in ("gain", "offer")]
    is_open = any(bundle.purpose == "gain" for bundle in [*untried, *objective.undecided])
    peak_bytes = plain.record.peak_memory_bytes if plain else profile.peak_memory_bytes
    warnings = [*profile.warnings, *objective.race.warnings, *_unsteadiness(objective, start, before_ms)]
    result = Optimization(
        verdict="unfinished" if is_open else "nothing-helps",
        before_ms=before_ms,
        after_ms=before_ms,
        apply=nameless_path(str(objective.recipe)),
        trials=[_trial(objective, attempt, finish, is_applied) for attempt in searched.attempts],
        offers=list(_offers(objective)),
        before_peak_bytes=peak_bytes,
        after_peak_bytes=peak_bytes,
        program_steps=objective.program_steps,
        steps_seen=objective.race.min_steps,
        step=profile.anchor.name,
        device_busy_ms=profile.device_busy_ms,
        device=profile.device,
        torch=profile.torch,
        untried=list(dict.fromkeys(str(change) for bundle in untried for change in bundle.focus)),
        interrupted=bool(searched.interrupted_code),
        exit_code=searched.interrupted_code,
        warnings=list(dict.fromkeys(warnings)),
    )
    if finish is None or not finish.is_gain:
        return result
    state, check = finish.state, finish.state.check
    assert check is not None and state.timing is not None and objective.as_it_is is not None
    result = replace(
        result,
        break_even_steps=finish.break_even_steps,
        added_startup_s=finish.added_startup_s,
        first_startup_s=state.timing.startup_s - objective.as_it_is.startup_s,
        is_confirmed=finish.is_confirmed,
    )
    if not is_applied:
        unrepaid = nameless_path(str(objective.file_of(state.changes)))
        return replace(result, verdict="too-short", unrepaid_ms=finish.after.ms, unrepaid_recipe=unrepaid)
    changes = objective.bundler.ordered(state.changes)
    shares = shares_of(changes, objective.bundler.saved_ms, finish.before.ms - finish.after.ms)
    return replace(
        result,
        verdict="faster",
        after_ms=finish.after.ms,
        changes=[KeptChange(change=str(own), numerics=own.numerics, share=shares.get(own)) for own in changes],
        numerics=_numerics(changes, check),
        error=check.error,
        gradient_error=check.gradient_error,
        after_peak_bytes=finish.after.record.peak_memory_bytes,
        warnings=[*result.warnings, *_limits_of(check)],
    )


def _unsteadiness(objective: StepTime, start: Start, before_ms: float) -> Iterator[str]:
    seen_ms = [before_ms, objective.as_it_is.ms if objective.as_it_is else before_ms]
    if not start.traits.found_ms("recompile", "recompile-limit"):  # A profile leaves out the steps that compile.
        seen_ms.append(start.profile.step_ms)
    if max(seen_ms) > _UNSTEADY_RATIO * min(seen_ms):
        yield (
            f"Without a recipe, a step took from {ms(min(seen_ms))} to {ms(max(seen_ms))} ms in different runs, so a "
            "gain is rough. If other programs were using the machine, search again without them."
        )


def _limits_of(check: Check) -> Iterator[str]:
    yield from (f"In the check of the results: {note}" for note in check.notes)
    if any("random" in note or "masks" in note for note in check.notes):
        yield "The recipe itself may draw other random numbers than eager, such as dropout's, as another seed would."


def shares_of(changes: list[Change], saved_ms: dict[Change, float], total_ms: float) -> dict[Change, float]:
    """Divide the gain by what each change saves. If only one's is unknown, it gets what the others leave."""
    known = {change: max(0.0, saved_ms[change]) for change in changes if change in saved_ms}
    unknown = [change for change in changes if change not in known]
    if len(unknown) == 1:
        known[unknown.pop()] = max(0.0, total_ms - sum(known.values()))
    whole_ms = max(total_ms, sum(known.values())) if unknown else sum(known.values())
    return {change: own_ms / whole_ms for change, own_ms in known.items()} if whole_ms else {}


def _numerics(changes: Iterable[Change], check: Check | None) -> Numerics:
    kinds = {change.numerics for change in changes}
    if check is not None and (not check.agrees or "lossy" not in kinds):
        return check.verdict
    return next((kind for kind in _LEAST_EXACT_FIRST if kind in kinds), "same")


def _trial(objective: StepTime, attempt: Attempt[State, Bundle], finish: Finish | None, is_applied: bool) -> Trial:
    bundle, reason = attempt.candidate, attempt.reason
    if finish is not None and not is_applied and bundle.changes == finish.state.changes:
        again = f"in a new process {finish.problem}" if finish.problem else "the program ends too soon to repay it"
        reason += f", but {again}"
    timing = objective.timings.get(bundle)
    return Trial(
        change=str(bundle),
        kept=is_applied and attempt.kept is not None,
        reason=reason,
        numerics=_numerics(bundle.changes, objective.checks.get(bundle.changes)),
        step_ms=timing.ms if timing else None,
        recipe=nameless_path(str(objective.file_of(bundle.changes))),
    )


def _offers(objective: StepTime) -> Iterator[Offer]:
    for bundle, saving in objective.savings.items():
        if bundle.purpose == "offer" and saving.is_gain:
            check = objective.checks.get(bundle.changes)
            yield Offer(
                change=str(bundle.focus[0]),
                allow=objective.bundler.candidate(bundle.focus[0]).flag or "",
                speedup=1 / (1 - saving.share),
                error=check.error if check else None,
                gradient_error=check.gradient_error if check else None,
            )
