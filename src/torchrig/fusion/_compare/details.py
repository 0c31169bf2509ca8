"""What a row says besides its times: where it comes from, the bytes that it moves, and whether its values are right."""

from __future__ import annotations

from dataclasses import replace

from ..._measure.samples import Measured, Unmeasured, ValueCheck
from ..._target.protocol import TensorForm
from ..._target.recorded_calls import tensors_in
from ..._target.schema import CheckEntry, DumpIndex
from .._comparison import Row, SourceLine
from .attribution import KernelGroup
from .measure import Measurements

_SEVERITY_ORDER = ["wrong", "ok", "not-checked"]


class Details:
    def __init__(self, index: DumpIndex, measurements: Measurements) -> None:
        self._index = index
        self._measurements = measurements
        self._checks: dict[str, list[str]] = {}  # By call.
        for key, check in index.get("checks", {}).items():
            for step in check["steps"]:
                self._checks.setdefault(step["call"], []).append(key)
        launches = [launch for entry in index["passes"].values() for launch in entry["launches"]]
        self._names = {launch["call"]: launch["name"] for launch in launches if "name" in launch}

    def added_to(self, row: Row, group: KernelGroup, source_us: dict[str, float]) -> Row:
        """Return a group's row with the fields that do not bear on its verdict. Its costliest line comes first."""
        sources = dict.fromkeys(key for launch in group.launches for key in launch.get("sources", ()))
        lines = [self._index["sources"][key] for key in sorted(sources, key=lambda key: -source_us.get(key, 0.0))]
        tensors = self._tensors(group.call)
        row = replace(
            row,
            sources=[SourceLine(file=line["file"], line=line["line"], code=line["code"]) for line in lines],
            modules=list(dict.fromkeys(name for launch in group.launches for name in launch.get("modules", ()))),
            shapes=[tensor.shape for tensor in tensors],
            dtypes=[tensor.dtype for tensor in tensors],
        )
        if (key := self._index["calls"][group.call].get("kernel")) is not None:
            kernel = self._index.get("kernels", {}).get(key)
            code_file = kernel.get("file") if kernel else None
            row = replace(row, code_file=code_file, launch=self._index.get("configs", {}).get(key))
        if group.kind == "kernel":
            row = replace(self._with_bandwidth(row, group), values=self._values(group))
        return row

    def _tensors(self, call: str) -> list[TensorForm]:
        if (described := self._measurements.described.get(call)) and described.tensors:
            return described.tensors
        return [TensorForm(tensor["shape"], tensor["dtype"]) for tensor in tensors_in(self._index["calls"][call])]

    def _with_bandwidth(self, row: Row, group: KernelGroup) -> Row:
        n_bytes = next((launch["bytes"] for launch in group.launches if "bytes" in launch), None)
        if n_bytes is None and (described := self._measurements.described.get(group.call)):
            n_bytes = described.n_bytes
        time, peak = self._measurements.results.get(group.call), self._measurements.peaks.get(row.device)
        if n_bytes is None or not isinstance(time, Measured) or not time.us:
            return replace(row, bytes_moved=n_bytes)
        gb_per_s = n_bytes / time.us / 1e3
        peak_share = peak and round(gb_per_s / peak, 4)
        return replace(row, bytes_moved=n_bytes, gb_per_s=round(gb_per_s, 2), peak_share=peak_share)

    def _values(self, group: KernelGroup) -> ValueCheck:
        if found := [self._result(key, group.call) for key in self._checks.get(group.call, ())]:
            return min(found, key=lambda check: _SEVERITY_ORDER.index(check.status))
        reason = next((launch["unchecked"] for launch in group.launches if "unchecked" in launch), None)
        reason = reason or self._index["calls"][group.call].get("problem")
        return ValueCheck(status="not-checked", reason=reason or "the dump does not relate it to values of the graph")

    def _result(self, key: str, call: str) -> ValueCheck:
        check, result = self._index["checks"][key], self._measurements.checks.get(key)
        if result is None:
            failure = self._measurements.results.get(key)
            reason = failure.reason if isinstance(failure, Unmeasured) else "it was not run"
            return ValueCheck(status="not-checked", reason=reason)
        if result.status == "not-checked":
            return ValueCheck(status="not-checked", reason=result.reason)
        if result.status == "ok" and check.get("omitted"):
            reason = "some of its outputs are no values of the graph; the rest agree"
            return ValueCheck(status="not-checked", reason=reason)
        notes = self._check_notes(check, call)
        if result.inputs != "random":
            notes.append(f"on {result.inputs} inputs")
        return ValueCheck(status=result.status, error=result.error, eager_error=result.eager_error, notes=notes)

    def _check_notes(self, check: CheckEntry, call: str) -> list[str]:
        notes = []
        others = [step["call"] for step in check["steps"] if step["call"] != call and step["call"] in self._names]
        if others:
            notes.append(f"checked together with {', '.join(dict.fromkeys(self._names[other] for other in others))}")
        if check.get("slight_gap"):
            notes.append("under 1% of what it writes is no value of the graph, and is left out")
        if check.get("drawn"):
            notes.append("its random mask is taken as given")
        return notes
