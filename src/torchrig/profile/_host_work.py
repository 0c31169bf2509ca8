"""What the host did in the observed steps: its calls of compiled code, and its time in torch's operations."""

from __future__ import annotations

import bisect
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .._target.steps.record import PART_PREFIX
from ._spans import Span, outermost

_REGION, _GUARDS, _GRAPH = "Torch-Compiled Region", "TorchDynamo Cache Lookup", "## Call CompiledFxGraph"
# Compiled code calls the same library routines for these, so leaving them uncompiled loses nothing.
_LIBRARY_CALLS = (
    "linear",
    "mm",
    "matmul",
    "conv",
    "attention",
    "einsum",
    "lstm",
    "gru",
    "sort",
    "topk",
    "unique",
    "nonzero",
    "fft",
    "linalg",
)


@dataclass(frozen=True, kw_only=True)
class HostWork:
    """Each figure is for one step. The profiler slows Python, so short times are too high."""

    regions: float = 0.0  # Calls of a compiled frame. Each graph break adds some.
    guards_ms: float = 0.0
    graphs_ms: float = 0.0  # In Inductor's code. torch 2.6 does not mark it.
    forward_unfused: float = 0.0  # The share of `forward` in operations outside that code that could have been fused.
    regions_unfused: float = 0.0  # The same, for those within a compiled frame.
    other_torch_ms: float = 0.0  # In torch's operations, within the part `other`.
    adam_updates: float = 0.0  # Of single parameters, which a fused Adam would update in one pass.


def host_work(spans: Sequence[Span], steps: int) -> HostWork:
    calls = [span for span in spans if span.cat == "cpu_op"]
    parts = [span for span in spans if span.cat == "user_annotation"]
    forward, optimizer, other = (
        [span for span in parts if span.name == PART_PREFIX + name] for name in ("forward", "optimizer", "other")
    )
    top = outermost(span for span in calls if span.name.startswith(("aten::", _GRAPH)))
    graphs = [span for span in top if span.name.startswith(_GRAPH)]
    unfused = [span for span in top if not any(word in span.name for word in (_GRAPH, *_LIBRARY_CALLS))]
    guards_us = [span.dur for span in calls if span.name == _GUARDS]  # One interrupted check would outweigh the rest.
    regions = [span for span in calls if span.name.startswith(_REGION)]
    return HostWork(
        regions=len(regions) / steps,
        guards_ms=statistics.median(guards_us or [0.0]) * len(guards_us) / 1e3 / steps,
        graphs_ms=_ms(graphs) / steps,
        forward_unfused=_ms(_within(unfused, forward)) / (_ms(forward) or 1.0),
        regions_unfused=_ms(_within(_within(unfused, forward), regions)) / (_ms(forward) or 1.0),
        other_torch_ms=_ms(_within(outermost(calls), other)) / steps,
        adam_updates=len(_within((span for span in calls if span.name == "aten::addcdiv_"), optimizer)) / steps,
    )


def _within(spans: Iterable[Span], parts: Iterable[Span]) -> list[Span]:
    """Keep the spans that lie wholly in one of the parts."""
    ordered = outermost(parts)
    starts = [part.ts for part in ordered]
    found = ((span, bisect.bisect(starts, span.ts)) for span in spans)
    return [span for span, after in found if after and span.end <= ordered[after - 1].end]


def _ms(spans: Iterable[Span]) -> float:
    return sum(span.dur for span in spans) / 1e3
