"""Attributing each original operation's time to the rows that do its work, exactly once.

Operations and kernels are many-to-many. An operation is split among the launches that share it, in proportion to
their own times. Work that one pass repeats or does early for the other is shown there at zero. What no launch claims
was removed by the compiler.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..._measure.samples import Measured, Unmeasured
from ..._target.recorded_calls import operation_name
from ..._target.schema import DumpIndex, LaunchEntry, OpEntry, PassEntry, Phase, RunEntry

Results = Mapping[str, Measured | Unmeasured]
GroupKind = Literal["kernel", "library", "removed"]

_MIN_WEIGHT_US = 1e-3  # Launches that all took no measurable time still split an operation between them.


@dataclass
class OpShare:
    """The part of one original operation that one group does."""

    call: str
    runs: float = 0.0  # How many eager runs of it the group stands for, over all its calls.
    shared: bool = False
    recomputed: bool = False
    guessed: bool = False  # It is shared with a launch that has no time of its own.
    minus_call: str | None = None  # A call that it includes, and that another group stands for.
    source: str | None = None  # The line that it comes from.


@dataclass
class KernelGroup:
    """All launches of one kernel or library function, with one set of arguments, in one pass."""

    kind: GroupKind
    name: str
    phase: Phase
    call: str
    calls: int = 0
    baseline: str | None = None  # `unknown`, or `same-call` where eager makes this very call
    assists: set[str] = field(default_factory=set)
    finishes: set[str] = field(default_factory=set)  # The kernels whose partial sums this call adds up.
    launches: list[LaunchEntry] = field(default_factory=list)
    shares: dict[tuple[str, int, bool], OpShare] = field(default_factory=dict)


@dataclass(frozen=True)
class _Claim:
    """A launch does all or a part of one operation."""

    group: KernelGroup
    entry: tuple[str, int]  # The operation's call, and how many like it come earlier in the launch.
    pass_key: str
    site: int
    calls: int
    has_own_work: bool  # The launch computes some operation of its own pass.
    source: str | None

    def share(self, *, recomputed: bool = False) -> OpShare:
        new = OpShare(self.entry[0], recomputed=recomputed, source=self.source)
        return self.group.shares.setdefault((*self.entry, recomputed), new)


def attribute_ops(index: DumpIndex, results: Results) -> list[KernelGroup]:
    """Group a dump's launches, and give each group its shares of the eager operations."""
    attributor = _Attributor(index, results)
    passes: dict[str, dict[str, PassEntry]] = {}
    for key, entry in index["passes"].items():
        if entry["calls"]:
            passes.setdefault(entry["run"], {})[key] = entry
    for run, entries in passes.items():
        attributor.add_run(index["runs"][run], entries)
    return list(attributor.groups.values())


class _Attributor:
    def __init__(self, index: DumpIndex, results: Results) -> None:
        self.groups: dict[tuple[str, str, str, str], KernelGroup] = {}
        self._index = index
        self._results = results

    def add_run(self, run: RunEntry, passes: dict[str, PassEntry]) -> None:
        """Attribute the operations of one traced graph, at one set of sizes."""
        pass_calls: Counter[str] = Counter()
        for entry in passes.values():
            pass_calls[entry["phase"]] += entry["calls"]
        skipped = set(run.get("skipped", ()))
        ops = {
            number: op
            for number, op in run["ops"].items()
            if number not in skipped and (pass_calls[op["phase"]] or op["phase"] == "branch")
        }
        if pass_calls["backward"]:
            for call in run.get("fills", ()):
                self._group("library", None, "backward", call).calls += pass_calls["backward"]
        claims = self._claims(ops, passes)
        # A bias step that no kernel took over stays inside its convolution.
        bias_steps = {op["within"]: op["call"] for number, op in ops.items() if "within" in op and number in claims}
        for number, op in ops.items():
            if number in claims or "within" not in op:
                self._add_op(op, claims.get(number, []), passes, pass_calls[op["phase"]], bias_steps.get(number))

    def _add_op(
        self, op: OpEntry, claims: list[_Claim], passes: dict[str, PassEntry], eager_runs: int, minus_call: str | None
    ) -> None:
        """Give an operation's runs to the launches that claim it. Those that none covers were removed."""
        phase = op["phase"]
        if phase == "branch":
            self._split(claims, _runs_in_branch(claims), None)
            return
        if op.get("checkpointed"):  # Eager repeats it too, so the backward pass has a run of its own.
            repeats = [claim for claim in claims if claim.group.phase == "backward"]
            claims = [claim for claim in claims if claim.group.phase != "backward"]
            self._split(repeats, _runs_covered(repeats, passes), minus_call)
        owners = _owners(claims, phase)
        runs = min(eager_runs, _runs_covered(owners, passes))
        self._split(owners, runs, minus_call)
        self._remove(op["call"], phase, eager_runs - runs)

    def _group(self, kind: GroupKind, name: str | None, phase: Phase, call: str) -> KernelGroup:
        name = name or operation_name(self._index["calls"][call])
        return self.groups.setdefault((kind, name, phase, call), KernelGroup(kind, name, phase, call))

    def _claims(self, ops: dict[str, OpEntry], passes: dict[str, PassEntry]) -> dict[str, list[_Claim]]:
        claims: dict[str, list[_Claim]] = {}
        for key, entry in passes.items():
            for launch in entry["launches"]:
                generated = "name" in launch and launch.get("baseline") != "same-call"
                group = self._group(
                    "kernel" if generated else "library", launch.get("name"), entry["phase"], launch["call"]
                )
                group.calls += entry["calls"]
                group.launches.append(launch)
                group.baseline = group.baseline or launch.get("baseline")
                group.assists.update(launch.get("assists", ()))
                group.finishes.update([launch["finishes"]] if "finishes" in launch else [])
                numbers = [number for number in launch["ops"] if number in ops]
                has_own_work = any(ops[number]["phase"] == entry["phase"] for number in numbers)
                earlier: Counter[str] = Counter()
                for number in numbers:
                    call = ops[number]["call"]
                    place, source = (call, earlier[call]), launch.get("op_sources", {}).get(number)
                    claim = _Claim(group, place, key, launch["site"], entry["calls"], has_own_work, source)
                    claims.setdefault(number, []).append(claim)
                    earlier[call] += 1
        return claims

    def _split(self, owners: list[_Claim], runs: int, minus_call: str | None) -> None:
        """Divide an operation's runs among its owners, in proportion to their own times."""
        times = [self._results[claim.group.call] for claim in owners]
        known = [time.us for time in times if isinstance(time, Measured)]
        stand_in = statistics.fmean(known) if known else 1.0
        weights = [
            claim.calls * max(time.us if isinstance(time, Measured) else stand_in, _MIN_WEIGHT_US)
            for claim, time in zip(owners, times, strict=True)
        ]
        shared = len({id(claim.group) for claim in owners}) > 1
        total = sum(weights)
        for claim, weight in zip(owners, weights, strict=True):
            share = claim.share()
            share.runs += runs * weight / total
            share.shared |= shared
            share.guessed |= shared and len(known) < len(owners)
            share.minus_call = minus_call

    def _remove(self, call: str, phase: Phase, runs: int) -> None:
        if runs:
            group = self._group("removed", None, phase, call)
            group.calls += runs
            group.shares.setdefault((call, 0, False), OpShare(call)).runs += runs


def _owners(claims: list[_Claim], phase: str) -> list[_Claim]:
    """Return the claims that share an operation's time. The others get a share of zero."""

    def takes(claim: _Claim) -> bool:
        # A forward kernel that exists only to prepare something for the backward pass does part of that pass's work.
        return claim.group.phase == phase or (phase == "backward" and not claim.has_own_work)

    if not any(map(takes, claims)):
        return claims
    for claim in claims:
        if not takes(claim):
            claim.share(recomputed=True)
    return [claim for claim in claims if takes(claim)]


def _runs_covered(owners: list[_Claim], passes: dict[str, PassEntry]) -> int:
    calls: Counter[str] = Counter()
    for key in {claim.pass_key for claim in owners}:
        calls[passes[key]["phase"]] += passes[key]["calls"]
    return max(calls.values(), default=0)


def _runs_in_branch(claims: list[_Claim]) -> int:
    """Count the runs of a branch or a loop body: as many as of the lines that compute it."""
    calls: Counter[tuple[str, int]] = Counter()
    for claim in claims:
        calls[claim.group.phase, claim.site] += claim.calls
    return max(calls.values(), default=0)
