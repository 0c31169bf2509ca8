"""The words and tables that the terminal and the page share."""

from __future__ import annotations

from collections import Counter

from ..._format import ms, plural
from .._results import ComparedCall, Difference, Stage, Verdict
from .._stages import Culprit
from .result import Accuracy

STAGES: dict[Stage, str] = {
    "dynamo": "Dynamo's tracing or guards",
    "autograd": "AOTAutograd or its cache",
    "decomposition": "a decomposition",
    "graph-pass": "one of Inductor's graph passes",
    "codegen": "Inductor's generated code",
    "cuda-graphs": "CUDA graphs",
}
_CULPRITS = {
    "decomposition": "the decomposition of {}",
    "lowering": "the code for {}",
    "setting": "the setting {}",
}
_ORDER: tuple[Verdict, ...] = ("wrong", "unknown", "rounding", "same")


def headline(result: Accuracy) -> str:
    if result.verdict == "wrong":
        return "The result is wrong." + (f" The fault is in {STAGES[result.stage]}." if result.stage else "")
    if result.verdict == "unknown":
        return "It is unknown whether the result is right."
    if result.verdict == "same":
        return "The result is the same as eager's, bit for bit."
    return "The result differs from eager's only by rounding."


def scope_lines(result: Accuracy) -> list[str]:
    """Return why the verdict is what it is, and how much it covers."""
    lines = [result.reason[0].upper() + result.reason[1:].removesuffix(".") + "."] if result.reason else []
    if result.calls:
        counts = Counter(call.verdict for call in result.calls)
        tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER if verdict in counts)
        where = f", with torch {result.torch} on {result.device or 'the CPU'}" if result.torch else ""
        lines.append(f"Compared {plural(len(result.calls), 'call')} in {plural(result.steps, 'step')}{where}: {tally}.")
    in_input = any(it.kind == "input" and it.error == result.error for call in result.calls for it in call.results)
    where = "in a changed input" if in_input else "in an output"
    errors = [(result.error, where), (result.gradient_error, "in the gradients")]
    if largest := [f"{error_text(error)} {where}" for error, where in errors if error]:
        lines.append(f"The largest error is {' and '.join(largest)}.")
    return lines


def error_text(error: float | None) -> str:
    return "-" if error is None else "0" if not error else f"{error:.1e}"


def call_name(call: ComparedCall) -> str:
    name = f"backward through {call.name}" if call.kind == "backward" else call.name
    return name + ("" if call.rank is None else f" on rank {call.rank}")


def call_text(call: ComparedCall) -> str:
    return f"{call_name(call)}, in step {call.step}"


def culprit_text(culprit: Culprit) -> str:
    return _CULPRITS.get(culprit.kind, f"the {culprit.kind} {{}}").format(culprit.name)


def diagnosis_lines(result: Accuracy) -> list[tuple[str, str]]:
    """Return labelled lines. Those called `at` and `code` must not be wrapped."""
    lines = []
    if (call := result.first_wrong) is not None and call.is_new_shape and call.number > 1:
        lines.append(("shapes", f"{', '.join(call.shapes)}, which were new in that call"))
    if result.evidence:
        lines.append(("stage", f"{result.stage or 'unknown'}. {result.evidence}"))
    if result.culprits:
        lines.append(("piece", ", and ".join(map(culprit_text, result.culprits))))
    if result.kernels:
        lines.append(("kernel", ", ".join(result.kernels)))
    for place in result.places:
        lines += [("at", f"{place.file}:{place.line}"), *([("code", place.code)] if place.code else [])]
    if result.evidence:
        lines.append(("cure", _cure_text(result)))
    return lines


def _cure_text(result: Accuracy) -> str:
    if not result.cure:
        return "None was found."
    text = f"{', and '.join(result.cure)}. In a run with this recipe, no call was wrong."
    if result.cure_ms is not None and result.rival_ms is not None:
        text += (
            f" A step took {ms(result.cure_ms)} ms, against {ms(result.rival_ms)} with another cure: {result.rival}."
        )
    return text[0].upper() + text[1:]


def values_table(call: ComparedCall, limit: int) -> list[list[str]]:
    """Return a call's values that differ most, in the model's own order."""
    ranked = sorted(call.differences, key=_weight)[:limit]
    rows = [
        [
            value.name if value.kind in value.name else f"{value.kind} {value.name}",
            value.verdict,
            *map(error_text, (value.error, value.allowed, value.eager_error)),
        ]
        for value in call.differences
        if value in ranked
    ]
    return [["Value", "Verdict", "Error", "Allowed", "Eager's own"], *rows]


def _weight(value: Difference) -> tuple[int, bool, float]:
    return _ORDER.index(value.verdict), value.error is not None, -(value.error or 0.0)
