"""From the records of the runs to a verdict on each call, and on the whole."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from .._measure.launcher import TIMED_OUT_CODE
from .._target.accuracy.record import AT_START, EPSILON, NEVER_RAN, CallRecord, Distance, Precision, lowest
from ._results import Check, ComparedCall, Difference, Verdict
from ._runs import CallId, Run
from ._tolerance import FLOORS, Yardstick, judge

_ORDER: tuple[Verdict, ...] = ("same", "rounding", "unknown", "wrong")
_SIBLING_SHARE = 0.05
_SURPRISING, _MAX_UNSURPRISING = 10, 0.1  # In floors, and as a share.
_NOISY_GRADIENTS = 0.1
_FORWARD = ("compiled", "module", "generate")


@dataclass(frozen=True, kw_only=True)
class Evidence:
    eager: Run
    checked: Run
    precise: Run | None = None
    ties: Run | None = None
    again: Run | None = None
    whole_program: bool = False
    has_recipe: bool = False
    last_index: int | None = None  # Of the calls that were asked for.

    @property
    def lowered_to(self) -> Precision | None:
        known = self.eager.lowerings
        found = lowest(precision for cause, precision in self.checked.lowerings.items() if cause not in known)
        return found if EPSILON[found] > EPSILON["float32"] and self.has_recipe else None

    def calls(self) -> dict[CallId, ComparedCall]:
        """The judged calls, in order."""
        pooled: dict[tuple[object, ...], list[Distance]] = collections.defaultdict(list)
        for call in self.precise.calls.values() if self.precise else ():
            for distance in call.distances:
                pooled[call.kind, call.name, distance.name, distance.count].append(distance)
        wanted = {
            place: call
            for place, call in self.checked.calls.items()
            if (self.last_index is None or call.index <= self.last_index)
            and (self.whole_program or call.kind != "data")
        }
        ordered = sorted(wanted, key=lambda place: (wanted[place].index, self._rank(place) or 0))
        judged = {place: self._call(place, wanted[place], pooled) for place in ordered}
        return _after_unknown(judged)

    def may_be_random(self, calls: dict[CallId, ComparedCall], min_error: float) -> bool:
        """Whether the first call that is off drew random numbers on both sides, or the call around it did."""
        place = next((place for place, call in calls.items() if call.verdict in ("wrong", "unknown")), None)
        if place is None:
            return False
        call = calls[place]
        results = [value for value in call.differences if not value.name.endswith(AT_START)]
        is_off = any(value.verdict != "rounding" and (value.error or 0.0) > min_error for value in results)
        outer = (place[0], place[1].rpartition(" / ")[0])
        if call.kind == "backward" and any(value.kind == "output" for value in call.differences):  # Its loss.
            return is_off and outer in self.checked.calls and self._has_drawn(outer)
        return call.kind in _FORWARD and is_off and self._has_drawn(place)

    def is_surprising(self, calls: dict[CallId, ComparedCall]) -> bool:
        """Whether a result passed for rounding that is so far off that eager may simply not repeat itself."""
        return any(
            value.verdict == "rounding" and value.kind != "gradient" and (value.error or 0.0) > limit
            for place, call in calls.items()
            for limit in [min(_SURPRISING * FLOORS[self.checked.calls[place].precision], _MAX_UNSURPRISING)]
            for value in call.differences
            if value.eager_error is not None and not self.lowered_to and call.kind != "optimizer"
        )

    @functools.cached_property
    def _overflows_rarely(self) -> bool:
        """Whether fewer than half of the backward passes that are finite in eager are not so in the checked run."""
        passes = [call.distances for call in self.checked.calls.values() if call.kind == "backward"]
        finite = [distances for distances in passes if not any(distance.overflown for distance in distances)]
        return 2 * sum(any(distance.lost for distance in distances) for distances in finite) < len(finite)

    def _has_drawn(self, place: CallId) -> bool:
        return self.checked.calls[place].has_drawn and place in self.eager.calls and self.eager.calls[place].has_drawn

    def _rank(self, place: CallId) -> int | None:
        return self.checked.processes[place[0]].rank

    def _call(self, place: CallId, call: CallRecord, pooled: dict[tuple[object, ...], list[Distance]]) -> ComparedCall:
        precise, ties, again = (_usable(run, place) for run in (self.precise, self.ties, self.again))
        own = lowest([call.precision, precise.precision if precise else "float64"])
        precision = own if call.kind == "optimizer" else lowest([own, self.lowered_to or own])
        in_precise, in_ties, in_again = map(_by_name, (precise, ties, again))
        layers: dict[str, float] = collections.defaultdict(float)
        for distance in call.distances:
            if distance.kind == "gradient":
                layers[_layer(distance)] = max(layers[_layer(distance)], distance.scale)
        # GradScaler goes up to the edge of float16, so one side may go over it now and then.
        has_overflow = precision == "float16" and (
            any(distance.overflown for distance in call.distances)
            or (call.kind == "backward" and self._overflows_rarely and any(it.lost for it in call.distances))
        )
        differences = []
        for distance in call.distances:
            if distance.name.endswith(AT_START) and distance.name in in_precise:  # It is not the same in any two runs.
                continue
            alike = [in_precise[distance.name]] if distance.name in in_precise else []
            if distance.count < 16 and not distance.is_whole:  # One error of so few elements may be small by chance.
                alike += pooled.get((call.kind, call.name, distance.name, distance.count), [])
            is_bias = distance.kind == "gradient" and "bias" in distance.name.rpartition(".")[2]
            yardstick = Yardstick(
                precision=precision,
                lowered_from=own if precision != own else None,
                precise=alike if precise else None,
                ties=in_ties.get(distance.name),
                again=in_again.get(distance.name),
                least_scale=_SIBLING_SHARE * layers[_layer(distance)] if is_bias else 0.0,
                is_update=call.kind == "optimizer" and distance.kind == "parameter",
                has_overflow=has_overflow,
                is_final=self.ties is not None,
            )
            differences.append(judge(distance, yardstick))
        if call.kind == "data":
            differences = [_exactly(value, is_repeatable=not in_precise) for value in differences]
        reason = call.problem or self._doubt(place, call, differences, has_reference=precise is not None)
        if reason is not None:
            differences = [replace(it, verdict="unknown") if it.verdict == "wrong" else it for it in differences]
        verdict = _worst([*(value.verdict for value in differences), "unknown" if reason else "same"])
        unknown = next((value for value in differences if value.verdict == "unknown"), None)
        return ComparedCall(
            kind=call.kind,
            name=call.name,
            index=call.index,
            number=call.number,
            step=call.step,
            verdict=verdict,
            rank=self._rank(place),
            file=call.file,
            line=call.line,
            shapes=call.shapes,
            is_new_shape=call.is_new_shape,
            differences=differences,
            compared=call.compared,
            reason=reason or (f"{unknown.name}: {unknown.reason}" if unknown and verdict == "unknown" else None),
        )

    def _doubt(self, place: CallId, call: CallRecord, values: list[Difference], *, has_reference: bool) -> str | None:
        """Why values that look wrong may not be."""
        wrong = [value for value in values if value.verdict == "wrong"]
        if call.kind == "backward" and any(
            value.kind == "input" and (value.verdict == "wrong" or (value.error or 0) > 0.1) for value in values
        ):
            return "the program's own code gave it another loss than in the eager run"
        if not wrong or self.precise is None:
            return None
        if call.kind in _FORWARD and call.has_drawn_others and self._has_drawn(place):
            return "it draws random numbers in another way than eager"
        is_gross = any(value.error is None or value.error > 0.1 for value in wrong if value.kind != "gradient")
        if not has_reference and not is_gross and call.kind != "data":
            return "it is further from eager than rounding usually is, and the more precise reference could not run"
        return None


def _usable(run: Run | None, place: CallId) -> CallRecord | None:
    call = run.calls.get(place) if run else None
    return call if call and call.problem is None else None


def _by_name(call: CallRecord | None) -> dict[str, Distance]:
    return {distance.name: distance for distance in call.distances} if call else {}


def _layer(distance: Distance) -> str:
    return distance.name.removesuffix(".grad").rpartition(".")[0]


def _exactly(value: Difference, *, is_repeatable: bool) -> Difference:
    if value.verdict == "unknown":
        return value
    if is_repeatable:
        return replace(value, verdict="wrong", reason="holds other data than without the recipe")
    return replace(value, verdict="unknown", reason="the program loads other data in every run")


def _after_unknown(calls: dict[CallId, ComparedCall]) -> dict[CallId, ComparedCall]:
    """A backward pass goes through what its forward calls saved, so it is no surer than they are."""
    doubted: set[str] = set()
    for (process, key), call in calls.items():
        if call.kind in _FORWARD and call.verdict == "unknown":
            doubted.add(process)
        elif call.kind == "backward" and process in doubted:
            doubted.remove(process)
            if call.verdict == "wrong":
                values = [replace(it, verdict="unknown") if it.verdict == "wrong" else it for it in call.differences]
                reason = "its forward call could not be compared"
                calls[process, key] = replace(call, verdict="unknown", differences=values, reason=reason)
    return calls


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_ORDER.index, default="same")


def summed_up(evidence: Evidence, judged: dict[CallId, ComparedCall]) -> Check:
    checked, calls = evidence.checked, list(judged.values())
    processes = list(checked.processes.values()) or list(evidence.eager.processes.values())
    is_overwritten = any(process.is_overwritten for process in checked.processes.values())
    verdict, reason = _conclusion(evidence, calls, is_overwritten)
    values = [value for call in calls for value in call.differences if call.kind != "data"]
    gradient_errors = [
        _together(checked.calls[place].distances) for place, call in judged.items() if call.kind == "backward"
    ]
    notes = [*evidence.eager.notes, *checked.notes]
    has_reference = any(value.eager_error is not None for value in values)
    if evidence.precise and any(_together(it.distances) > _NOISY_GRADIENTS for it in evidence.precise.calls.values()):
        notes.append("Rounding alone moves eager's own gradients by more than 10%, so a smaller fault would not show.")
    is_half = any(call.precision in ("float16", "bfloat16") for call in evidence.eager.calls.values())
    return Check(
        verdict=verdict,
        reason=reason,
        calls=calls,
        steps=len({call.step for call in calls}),
        error=max((value.error or 0.0 for call in calls for value in call.results), default=0.0 if calls else None),
        gradient_error=max(gradient_errors, default=None),
        lowered_to=evidence.lowered_to,
        reference=("float32" if is_half else "float64") if has_reference else None,
        graphs=max((process.graphs for process in checked.processes.values()), default=0),
        torch=next((process.torch for process in processes), None),
        device=next((process.device for process in processes if process.device), None),
        exit_code=0 if checked.exit_code == TIMED_OUT_CODE else checked.exit_code,
        exception=checked.exception,
        is_overwritten=is_overwritten or any("overwritten" in (value.reason or "") for value in values),
        notes=list(dict.fromkeys(notes)),
    )


def _together(distances: list[Distance]) -> float:
    gradients = [distance for distance in distances if distance.kind == "gradient" and not distance.mismatch]
    length = math.hypot(*(distance.scale * math.sqrt(distance.count) for distance in gradients))
    error = math.hypot(*(distance.size * math.sqrt(distance.count) for distance in gradients)) / (length or 1.0)
    return error if math.isfinite(error) else 1.0


def _conclusion(evidence: Evidence, calls: list[ComparedCall], is_overwritten: bool) -> tuple[Verdict, str | None]:
    eager, checked = evidence.eager, evidence.checked
    wrong = next((call for call in calls if call.verdict == "wrong"), None)
    if wrong is not None and (value := wrong.worst) is not None:
        return "wrong", f"in {_title(wrong)}, {_subject(value)} {value.reason}"
    if is_overwritten:
        return "wrong", "the program reads an output of a CUDA graph after a later call has overwritten it"
    if unknown := next((call for call in calls if call.verdict == "unknown"), None):
        return "unknown", f"{_title(unknown)} could not be compared: {unknown.reason}"
    needed = (*_FORWARD, "optimizer") if evidence.whole_program else ("compiled",)
    if not any(call.kind in needed for call in eager.calls.values()):
        what = "no module, compiled function or optimizer" if evidence.whole_program else "nothing that is compiled"
        return "unknown", f"the program called {what}"
    asked = [
        (place, call)
        for place, call in eager.calls.items()
        if evidence.last_index is None or call.index <= evidence.last_index
    ]
    # Inside another call, a recipe or Dynamo may have made it a part of that one.
    missing = [call for place, call in asked if place not in checked.calls and not call.is_nested]
    missing = [call for call in missing if evidence.whole_program or call.kind != "data"]
    if checked.exit_code == TIMED_OUT_CODE and missing:
        return "unknown", f"the time ran out before {_title(missing[0])}"
    if checked.exit_code not in (0, TIMED_OUT_CODE, eager.exit_code):
        how = f"raised {checked.exception}" if checked.exception else f"exited with code {checked.exit_code}"
        return "unknown", f"the program {how}, as it did not in eager"
    if missing:
        return "unknown", f"the program took another course than in eager, and never made {_title(missing[0])}"
    if not (evidence.has_recipe or any(process.graphs for process in checked.processes.values())):
        return "unknown", "torch.compile compiled nothing, and so both runs were eager"
    if not any(call.compared for call in calls if call.kind != "data"):
        return "unknown", "its calls gave and changed nothing that can be compared"
    return _worst(call.verdict for call in calls), None


def _title(call: ComparedCall | CallRecord) -> str:
    rank = "" if isinstance(call, CallRecord) or call.rank is None else f" on rank {call.rank}"
    titles = {"backward": "backward pass {} through {}", "optimizer": "step {} of {}", "data": "batch {} of the {}"}
    return titles.get(call.kind, "call {} of {}").format(call.number, call.name) + rank


def _subject(value: Difference) -> str:
    if value.reason == NEVER_RAN:
        return f"the hook {value.name}"
    subjects = {"gradient": "the gradient of {}", "hook": "{}, which a hook sets,", "output": "{}", "state": "{}"}
    return subjects.get(value.kind, f"the {value.kind} {{}}").format(value.name.removesuffix(".grad"))
