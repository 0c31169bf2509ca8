"""Judging groups of launches: a row for each, with its verdict, in the order of the report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import overload

from ..._measure.noise import ROW_VERDICT
from ..._measure.samples import Measured, Unmeasured
from ..._target.recorded_calls import device_of, operation_name, tensors_in
from ..._target.schema import DumpIndex
from .._comparison import OriginalOp, Row
from .attribution import KernelGroup, OpShare, Results
from .details import Details

# The baselines that are not what eager runs, by what changed them.
REWRITTEN = {
    "dynamo": "torch.compile split some calls before tracing them, so this baseline overstates the gain",
    "branch": "a branch's backward pass is traced in pieces, so this baseline overstates the gain",
    "decomposed": "the baseline is the decomposed graph, which eager never runs, so it overstates the gain",
    "freezing": "freezing folded weights and merged operations, so this baseline is approximate",
}

_Quantity = Callable[[Measured], float | None]


def ranked(rows: list[Row]) -> list[Row]:
    """Sort rows for the report: the losers first, by time lost; then the winners, by time saved; then the rest."""
    order = ["slower", "added", "not-measured", "undecided", "faster", "removed", "same"]
    return sorted(rows, key=lambda row: (order.index(row.verdict), -abs(row.saved_us or 0), row.name))


def row_for(group: KernelGroup, index: DumpIndex, results: Results, details: Details) -> Row:
    """Return a group's row: its eager operations, both sides' times, the verdict and the details."""
    eager = _EagerSide(group, index, results)
    ops = eager.ops()
    rewritten = _rewritten(group, ops)
    row = Row(
        id=group.call,
        name=group.name,
        phase=group.phase,
        device=device_of(index["calls"][group.call]),
        calls=group.calls,
        original_ops=sorted(ops, key=lambda op: -(op.us or 0)),
        original_us=eager.total(lambda time: time.us),
        original_spread_us=eager.total(lambda time: time.spread_us),
        fused_us=None,
        ratio=None,
        verdict="not-measured",
        rewritten=rewritten,
        notes=[*(REWRITTEN[cause] for cause in rewritten), *_notes(group)],
    )
    if row.device != "cpu":
        launches, host_us = eager.total(lambda time: time.launches), eager.total(lambda time: time.host_us)
        row = replace(row, original_launches=launches, original_host_us=host_us)
    return details.added_to(_judged(row, group, results, eager), group, eager.source_us())


class _EagerSide:
    """The eager operations whose work one call of a group does."""

    def __init__(self, group: KernelGroup, index: DumpIndex, results: Results) -> None:
        self._group = group
        self._calls = index["calls"]
        self._results = results
        self._shares = list(group.shares.values())
        if group.baseline == "same-call":
            self._shares = [OpShare(group.call, runs=group.calls)]

    def ops(self) -> list[OriginalOp]:
        return [
            OriginalOp(
                op=self._name(share),
                us=_rounded(self._amount(share, lambda time: time.us)),
                shared=share.shared,
                recomputed=share.recomputed,
                call=share.call,
                shapes=[tensor["shape"] for tensor in tensors_in(self._calls[share.call])],
                share=round(share.runs / self._group.calls, 6),
            )
            for share in self._shares
        ]

    def total(self, quantity: _Quantity) -> float | None:
        """Add up a quantity over the operations. It is None if any of them lacks it."""
        amounts = [self._amount(share, quantity) for share in self._shares]
        if None in amounts or self._group.baseline == "unknown":
            return None
        return _rounded(sum(amount or 0.0 for amount in amounts))

    def source_us(self) -> dict[str, float]:
        """Return the time of each source line's operations."""
        times: dict[str, float] = {}
        for share in self._shares:
            if share.source is not None:
                times[share.source] = times.get(share.source, 0.0) + (self._amount(share, lambda time: time.us) or 0.0)
        return times

    def why_unmeasured(self) -> str:
        for share in self._shares:
            if not share.recomputed and isinstance(result := self._results[share.call], Unmeasured):
                return f"eager {self._name(share)}: {result.reason}"
        return "tracing showed no eager operation that it corresponds to"

    def _name(self, share: OpShare) -> str:
        call = self._calls[share.call]
        return operation_name(call) if "op" in call else self._group.name

    def _amount(self, share: OpShare, quantity: _Quantity) -> float | None:
        """Return how much of an operation's quantity goes with one call of the group."""
        if share.recomputed:
            return 0.0
        whole, included = self._results[share.call], self._results.get(share.minus_call or "")
        if not isinstance(whole, Measured) or (amount := quantity(whole)) is None:
            return None
        if isinstance(included, Measured):
            amount -= quantity(included) or 0.0
        return max(amount, 0.0) * share.runs / self._group.calls


def _judged(row: Row, group: KernelGroup, results: Results, eager: _EagerSide) -> Row:
    """Return the row with its compiled time and its verdict, or with the reason for none."""
    fused = Measured((0.0, 0.0)) if group.kind == "removed" else results[group.call]
    if isinstance(fused, Unmeasured):
        return replace(row, reason=fused.reason)
    fused_us, spread_us = _rounded(fused.us), _rounded(fused.spread_us)
    row = replace(row, fused_us=fused_us, fused_spread_us=spread_us)
    row = replace(row, fused_launches=fused.launches, fused_host_us=_rounded(fused.host_us))
    if (original_us := row.original_us) is None:
        return replace(row, reason=eager.why_unmeasured())
    row = replace(row, saved_us=_rounded((original_us - fused_us) * group.calls))
    if group.kind == "removed":
        return replace(row, verdict="removed")
    if not original_us:
        return replace(row, verdict="added" if fused_us else "same")
    is_one_call = all(op.call == group.call for op in row.original_ops)  # Both sides have the very same samples.
    noise_us = 0.0 if is_one_call else _rounded(fused.noise_us + (eager.total(lambda time: time.noise_us) or 0.0))
    verdict = ROW_VERDICT.verdict(fused_us, original_us, noise_us)
    return replace(row, ratio=fused_us / original_us, noise_us=noise_us, verdict=verdict)


def _rewritten(group: KernelGroup, ops: list[OriginalOp]) -> list[str]:
    """Return the keys of `REWRITTEN` that apply to a group."""
    causes = {launch.get("rewritten") for launch in group.launches if launch["ops"]}
    if "decomposed" not in causes and any(op.op.startswith("prims::") for op in ops):
        causes.add("dynamo")
    return [cause for cause in REWRITTEN if cause in causes]


def _notes(group: KernelGroup) -> list[str]:
    notes = []
    if group.baseline == "same-call":
        notes.append("the program's own operation, which eager calls too")
    if group.finishes:
        notes.append(f"finishes the sums of {', '.join(sorted(group.finishes))}")
    if group.assists:
        notes.append(f"does a part of {', '.join(sorted(group.assists))}, whose time is with the library call")
    if any(share.guessed for share in group.shares.values()):
        notes.append("shares an operation with a row that has no time, so its share is an estimate")
    return notes


@overload
def _rounded(value: float) -> float: ...
@overload
def _rounded(value: None) -> None: ...
def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
