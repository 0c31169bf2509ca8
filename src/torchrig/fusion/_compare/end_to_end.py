"""Whether compiling paid: the whole step's verdict, beside the sums of the model, the traced graph and the rows."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ..._measure.noise import END_TO_END
from ..._measure.samples import Measured
from ..._target.recorded_calls import operation_name
from ..._target.schema import DumpIndex, WholeEntry
from .._comparison import OriginalOp, Payoff, Row, Side, Totals, WholeStep
from .._dump.format import AscendDump, Dump
from .._whole_step import StepTiming
from .headline import Headline, headline
from .measure import Measurements

_OTHER_PATH = 0.8  # Uncompiled over captured, below which the model evidently runs other code.
_LEFT_OUT = 0.15  # The share of the model's time, in no row, that is worth a sentence.
_SMALL_SHARE = 0.5  # Rows that make up less of a step than this do not explain it.
_MIN_GAP = 0.02  # The share of the model's time by which an operation must differ to be worth naming.
_MAX_OPS_NAMED = 4


class _Model(NamedTuple):
    """What the compiled functions ran in the uncompiled run, over as many calls as were captured."""

    runs: dict[str, float]  # How often each operation ran, by its key in the dump.
    problem: str | None = None  # Why an uncompiled run cannot be used.


def overall_payoff(
    dump: Dump, measurements: Measurements, rows: list[Row], timing: StepTiming | None, *, is_busy: bool
) -> Payoff:
    index, totals = dump.index, Totals.of(rows)
    step = timing.step if timing else None
    steps = _captured_steps(index, step)
    verdict, lines = _opening(dump, rows, timing, steps, is_busy)
    if step and steps and not (index["missed"] or totals.unmeasured_rows):
        lines += _small_share(totals.compiled_us / steps / 1e3 / step.step_ms)
    model = _model(index)
    names = {key: operation_name(index["calls"][key]) for key in model.runs}
    model_ops = [(names[key], _call_us(measurements, key) * runs) for key, runs in model.runs.items()]
    traced_ops = [(op.op, (op.us or 0) * row.calls) for row in rows for op in row.original_ops]
    more, less = _differences(model_ops, traced_ops if model_ops else [])
    compiled, uncompiled = Side(sum_us=totals.compiled_us), None
    if model_ops:
        uncompiled = Side(sum_us=round(sum(us for _, us in model_ops) + _own_kernels_us(index, measurements), 3))
        lines += _mismatches(uncompiled.sum_us, totals, more, less, _unit(measurements))
        eager_ms = step.eager_ms if step else None
        uncompiled = _with_elapsed(uncompiled, eager_ms, steps, _stored_us(index, compiled=False))
    elif model.problem:
        lines.append(f"The uncompiled model's operations cannot be added up, as {model.problem}.")
    elif step is None and totals.ratio is not None and not isinstance(dump, AscendDump):
        lines.append(f"The rows add up to {totals.ratio:.2f}x the {_unit(measurements)} of the traced operations.")
    if untimed := {name for key, name in names.items() if not isinstance(measurements.results.get(key), Measured)}:
        lines.append(f"The uncompiled model's sum leaves out {', '.join(sorted(untimed))}, which replay cannot time.")
    compiled_ms = (step.compiled_ms or step.step_ms) if step else None
    compiled = _with_elapsed(compiled, compiled_ms, steps, _stored_us(index, compiled=True))
    if step and steps:
        compiled = replace(compiled, elapsed_spread_us=round(2e3 * step.spread_ms * steps, 1))
    return Payoff(
        verdict=verdict,
        summary=lines,
        uncompiled=uncompiled,
        captured_us=totals.original_us,
        compiled=compiled,
        more_when_uncompiled=more,
        more_when_captured=less,
    )


def _opening(dump: Dump, rows: list[Row], timing: StepTiming | None, steps: float | None, is_busy: bool) -> Headline:
    if isinstance(dump, AscendDump) and (ratio := Totals.of(rows).ratio) is not None:
        lines = [
            f"The kernels take {ratio:.2f}x the decomposed graph's time, a baseline that overstates the gain.",
            "Eager PyTorch runs fewer, faster operations than that, so this dump cannot show whether compiling paid.",
        ]
        return Headline("unknown", lines)
    program_steps = None
    if steps and "steps" not in dump.index and not dump.index.get("failed"):
        program_steps = round(steps / (dump.index.get("processes") or 1))
    wrong = any(row.is_wrong for row in rows)
    return headline(timing, program_steps=program_steps, is_busy=is_busy, has_wrong_values=wrong)


def _small_share(share: float) -> list[str]:
    amount = f"{share:.0%}" if share >= 0.01 else "under 1%"
    line = f"The rows below add up to {amount} of a step. `torchrig profile` shows where the rest goes."
    return [line] if share < _SMALL_SHARE else []


def _captured_steps(index: DumpIndex, step: WholeStep | None) -> float | None:
    """Return how many steps' calls of compiled functions a dump holds, in all its processes."""
    entries = index.get("wholes", {}).values()
    calls = sum(entry["calls"] for entry in entries if entry["compiled"] and entry["phase"] == "forward")
    return calls / step.compiled_calls if calls and step and step.compiled_calls else None


def _with_elapsed(side: Side, step_ms: float | None, steps: float | None, stored_us: float | None) -> Side:
    if (elapsed_us := 1e3 * step_ms * steps if step_ms and steps else stored_us) is None:
        return side
    return replace(side, elapsed_us=round(elapsed_us, 1), remainder_us=round(elapsed_us - side.sum_us, 1))


def _stored_us(index: DumpIndex, *, compiled: bool) -> float | None:
    """Add up the times of whole calls, which a dump may hold. They include the recorder's, so they decide nothing."""
    entries = [entry for entry in index.get("wholes", {}).values() if entry["compiled"] == compiled]
    if not entries or not all(entry["samples_us"] for entry in entries):
        return None
    return sum(statistics.median_low(entry["samples_us"]) * entry["calls"] for entry in entries)


def _unit(measurements: Measurements) -> str:
    results = measurements.results.values()
    on_gpu = any(isinstance(result, Measured) and result.host_us is not None for result in results)
    return "device time" if on_gpu else "compute time"


def _call_us(measurements: Measurements, key: str) -> float:
    result = measurements.results.get(key)
    return result.us if isinstance(result, Measured) else 0.0


def _own_kernels_us(index: DumpIndex, measurements: Measurements) -> float:
    """The program's own Triton kernels run uncompiled too, but not as operations."""
    return sum(
        _call_us(measurements, launch["call"]) * entry["calls"]
        for entry in index["passes"].values()
        for launch in entry["launches"]
        if "name" in launch and launch.get("baseline") == "same-call"
    )


def _model(index: DumpIndex) -> _Model:
    """Scale the uncompiled run to the captured one. A loop that runs for a set time makes another number of calls."""
    if not index.get("ran_uncompiled"):
        return _Model({})
    entries = [entry for entry in index.get("wholes", {}).values() if entry["calls"]]
    functions = {entry["function"] for entry in entries if entry["compiled"] and entry["work"]}
    compiled = [entry for entry in entries if entry["function"] in functions and entry["compiled"]]
    uncompiled = [entry for entry in entries if entry["function"] in functions and not entry["compiled"]]
    if problem := _why_incomparable(index, compiled, uncompiled):
        return _Model({}, problem)
    own, wanted = _counts(uncompiled), _counts(compiled)
    runs: dict[str, float] = {}
    for entry in uncompiled:
        place = entry["function"], entry["phase"]
        for key, count in entry["work"].items():
            runs[key] = runs.get(key, 0.0) + count * entry["calls"] * wanted[place] / own[place]
    return _Model(runs)


def _why_incomparable(index: DumpIndex, compiled: list[WholeEntry], uncompiled: list[WholeEntry]) -> str | None:
    if index.get("outside_wholes"):
        return "some compiled code ran outside any function given to torch.compile"
    if index["missed"]:
        return "capture left out some calls of compiled code"
    is_estimated = any("stand_ins" in entry for entry in index["passes"].values())
    if is_estimated or any(entry.get("overflow") for entry in [*compiled, *uncompiled]):
        return "the program used too many different shapes"
    if absent := _counts(compiled).keys() - _counts(uncompiled).keys():
        function, _ = min(absent)
        return f"run uncompiled, the program did not use {function} in the same way"
    return None


def _counts(entries: list[WholeEntry]) -> Counter[tuple[str, str]]:
    """Count calls by function and phase."""
    counts: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        counts[entry["function"], entry["phase"]] += entry["calls"]
    return counts


def _differences(
    uncompiled: list[tuple[str, float]], captured: list[tuple[str, float]]
) -> tuple[list[OriginalOp], list[OriginalOp]]:
    """Return the operations that take notably longer in the uncompiled model, and those that do in the capture."""
    gaps: dict[str, float] = {}
    for name, us in [*uncompiled, *((name, -us) for name, us in captured)]:
        gaps[name] = gaps.get(name, 0.0) + us
    min_us = _MIN_GAP * sum(us for _, us in uncompiled)
    ranked = sorted(gaps.items(), key=lambda gap: -abs(gap[1]))
    more = [OriginalOp(op=name, us=round(us, 1)) for name, us in ranked if us > min_us]
    less = [OriginalOp(op=name, us=round(-us, 1)) for name, us in ranked if -us > min_us]
    return more[:_MAX_OPS_NAMED], less[:_MAX_OPS_NAMED]


def _mismatches(
    model_us: float, totals: Totals, more: list[OriginalOp], less: list[OriginalOp], unit: str
) -> list[str]:
    """Say where the uncompiled model does less work than the rows' two sides, or much more."""
    lines = []
    if model_us and totals.compiled_us - model_us > END_TO_END.margin(model_us):
        lines.append(f"The compiled work takes {totals.compiled_us / model_us:.2f}x the uncompiled model's {unit}.")
    if 0 < model_us < _OTHER_PATH * totals.original_us:
        lines.append(_other_path(model_us, totals.original_us, more, less))
    if (extra_us := model_us - totals.original_us) > _LEFT_OUT * model_us:
        example = f", such as {more[0].op}" if more else ""
        lines.append(f"{extra_us / model_us:.0%} of the uncompiled model's {unit} is in no row{example}.")
    return lines


def _other_path(uncompiled_us: float, captured_us: float, more: list[OriginalOp], less: list[OriginalOp]) -> str:
    text = f"The traced graph is not the model: it takes {captured_us / uncompiled_us:.2f}x as long, run eagerly"
    text += f", with more time in {', '.join(op.op for op in less)}" if less else ""
    text += f", where the model runs {', '.join(op.op for op in more)}" if more else ""
    return f"{text}. So the rows overstate the gain."
