"""Judging a program's steps. Each rule is a pure function from the evidence to what it finds."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .._profile import StepFinding
from . import cuda_graphs, device, losses, repeated, uncompiled, unrepaid, waiting
from .evidence import Evidence

__all__ = ["Evidence", "findings_of"]

_RULES: tuple[Callable[[Evidence], Iterable[StepFinding]], ...] = (
    waiting.loader_wait,
    waiting.wait_outside_torch,
    repeated.recompile_limit,
    repeated.recompile,
    repeated.cuda_graph_rerecorded,
    losses.compiled_loss,
    uncompiled.not_compiled,
    device.host_bound,
    device.host_sync,
    device.slow_optimizer,
    device.slow_optimizer_on_cpu,
    device.cpu_beside_gpu,
)


def findings_of(evidence: Evidence) -> list[StepFinding]:
    """Return the findings, the costliest first, and those of unknown cost last."""
    found = cuda_graphs.with_skips(evidence, [finding for rule in _RULES for finding in rule(evidence)])
    # A short run is mostly a trial of a long one, where what slows each step counts for more than the compile time.
    if all(finding.id == "call-overhead" for finding in found):
        found += unrepaid.compile_not_repaid(evidence)
    return sorted(found, key=lambda finding: (finding.ms_per_step is None, -(finding.ms_per_step or 0.0)))
