"""What a profile says of a program, as far as that decides which changes are worth trying."""

from __future__ import annotations

import collections
import contextlib
import re
import statistics
import sys
from dataclasses import dataclass, field

import msgspec

from .._measure.steps import ProcessSteps
from .._target.trace_names import DEVICE_WORK
from ..profile import Profile, observed_spans, outermost

_NOT_MODELS = re.compile(r"Loss$|^DataParallel$")  # Replicas would share what was compiled for the original.


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Times are of one step."""

    step_ms: float
    parts_ms: dict[str, float] = field(default_factory=dict)
    findings_ms: dict[str, float | None] = field(default_factory=dict)  # By id.
    busy_ms: float | None = None
    on_gpu: bool = False
    has_triton: bool = False
    cores: int = 1  # For each of its processes.
    threads: int = 1
    can_fork: bool = True
    page_faults: float = 0
    compiles: bool = False  # Its steps call compiled code.
    eager_ms: float | None = None  # If it compiles: what the step would take without.
    has_breaks: bool = False
    has_recompiled: bool = False
    uncompiled: tuple[str, ...] = ()  # The classes of the outermost modules that run in eager.
    models: tuple[str, ...] = ()  # Those, and the compiled ones.
    optimizers: tuple[str, ...] = ()
    generates: bool = False
    has_loader: bool = False
    work_ms: dict[str, float] = field(default_factory=dict)  # By the name of a GPU's kernel, or a CPU's operation.
    names: frozenset[str] = frozenset()  # Of everything in the trace.

    @property
    def model_ms(self) -> float:
        return self.part_ms("forward") + self.part_ms("backward")

    @property
    def idle_ms(self) -> float:
        """The time in which the GPU waits for anything but the input. If that is unknown, a guess."""
        if self.busy_ms is None:
            return self.model_ms / 3
        return max(0.0, self.step_ms - self.busy_ms - self.part_ms("input"))

    def part_ms(self, name: str) -> float:
        return self.parts_ms.get(name, 0.0)

    def found_ms(self, *ids: str) -> float:
        """Return what these findings cost. One of unknown cost counts for a tenth of the step."""
        return sum(self.findings_ms[name] or self.step_ms / 10 for name in ids if name in self.findings_ms)

    def runs(self, pattern: str) -> bool:
        return any(re.search(pattern, name, re.IGNORECASE) for name in self.names)

    def ms_in(self, pattern: str) -> float:
        return sum(ms for name, ms in self.work_ms.items() if re.search(pattern, name, re.IGNORECASE))


def traits_of(profile: Profile, process: ProcessSteps, cores: int) -> Traits:
    record, payoff = process.record, profile.payoff
    events = record.compile_events
    regular = [callee for callee in record.callees if 2 * callee.calls >= record.step_count]
    forward = [callee.name for callee in regular if callee.kind == "forward" and not callee.compiled]
    uncompiled = tuple(dict.fromkeys(name for name in forward if not _NOT_MODELS.search(name)))
    work_ms, names = _work(process)
    return Traits(
        step_ms=profile.step_ms,
        parts_ms={part.name: part.ms for part in profile.parts},
        findings_ms={found.id: found.ms_per_step for found in profile.findings},
        busy_ms=profile.device_busy_ms,
        on_gpu=record.device is not None,
        has_triton=bool(record.has_triton),
        cores=max(1, cores // max(1, len(profile.ranks))),
        threads=record.threads or 1,
        can_fork=sys.platform == "linux",
        page_faults=statistics.fmean(step.page_faults for step in process.steady),
        compiles=any(step.compiled_calls for step in process.steady),
        eager_ms=profile.step_ms * payoff.eager_ms / payoff.compiled_ms if payoff else None,
        has_breaks=bool(events.breaks),
        has_recompiled=bool(events.recompiles),
        uncompiled=uncompiled,
        models=tuple(dict.fromkeys([*uncompiled, *(call.name for call in events.calls if call.ran and call.classes)])),
        optimizers=tuple(dict.fromkeys(callee.name for callee in record.callees if callee.kind == "optimizer")),
        generates=any(callee.kind == "generate" for callee in regular),
        has_loader=any(callee.kind == "input" for callee in regular),
        work_ms=work_ms,
        names=names,
    )


def _work(process: ProcessSteps) -> tuple[dict[str, float], frozenset[str]]:
    observed = None
    with contextlib.suppress(msgspec.DecodeError):  # The profile warns of it.
        observed = observed_spans(process)
    spans, steps = observed or ([], 1)
    if process.record.device:
        work = [span for span in spans if span.cat in DEVICE_WORK]
    else:
        work = outermost(span for span in spans if span.name.startswith("aten::"))
    work_ms: dict[str, float] = collections.defaultdict(float)
    for span in work:
        work_ms[span.name] += span.dur / 1e3 / steps
    return dict(work_ms), frozenset(span.name for span in spans)
