"""Finding why a GPU idles, or is not used.

A plain step's parts are timed on the GPU's own timeline. So a part's time less its work is the GPU's idle time in it.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..._format import plural
from ..._target.steps.record import Callee, Kind, Site
from .._profile import StepFinding
from .._trace import TraceSummary
from .evidence import Evidence, finding

_PASSES = ("forward", "backward")
_MAX_BUSY_SHARE = 0.8  # Of a step. Above it, the GPU sets the pace.
_MAX_INPUT_SHARE = 0.25  # Above it, a faster step might only wait longer for the loader's workers.
_MIN_GAIN_MS = 0.3
_MIN_SYNC_SHARE = 0.5  # Of what CUDA graphs would gain.
_GAP_MS = 0.0015  # Between two kernels, which a CUDA graph leaves too.
_MAX_LAUNCH_MS = 0.25  # Launching a kernel from Python takes a tenth of this.
# Rough shares of an optimizer's time that fusing saves: one pass over its tensors, for about eight or about three.
_SAVED_BY_FUSING = {"Adam": 0.6, "AdamW": 0.6, "SGD": 0.4}
_MIN_CPU_MS, _MIN_CPU_SHARE = 20.0, 0.5  # A smaller model may be no faster on a GPU.
_SAVED_BY_GPU = 0.75  # If it is four times as fast. Most are faster.

_FOR_UPLOADS = (
    "Pass `pin_memory=True` to the DataLoader and `non_blocking=True` to `.to()`. Make other tensors on the GPU, once."
)
_FOR_GENERATE = (
    "Replay each token as a CUDA graph, on a static cache. `torchrig optimize` writes a recipe that does so. Or use a "
    "larger batch."
)
_FOR_HOST_WORK = "Do this line's work on the GPU, or before the model is called, such as in the DataLoader's workers."


def host_bound(evidence: Evidence) -> Iterator[StepFinding]:
    """CUDA graphs would save the idle time in the model's passes, less what a synchronisation causes."""
    trace = _of_idling_gpu(evidence)
    if trace is None or trace.device_busy_ms >= _MAX_BUSY_SHARE * evidence.step_ms:
        return
    passes = [trace.part(name) for name in _PASSES]
    kernels, launches = sum(work.kernels for work in passes), sum(work.launches for work in passes)
    idle_ms = sum(evidence.part_ms(name) - trace.part(name).busy_ms for name in _PASSES)
    ms = min(idle_ms, evidence.step_ms - trace.device_busy_ms - _sync_ms(evidence, trace)) - _GAP_MS * kernels
    syncs = round(sum(work.syncs for work in passes))
    if launches <= kernels / 2 or not _is_worth(evidence, ms):
        return
    if syncs and _sync_ms(evidence, trace) >= _MIN_SYNC_SHARE * ms:  # They have to go first, and `host_sync` says so.
        return
    seen = f"the GPU is busy for {trace.device_busy_ms:.3g} ms of a {evidence.step_ms:.3g} ms step"
    if idle_ms > _MAX_LAUNCH_MS * launches:
        line = max((line for line in evidence.lines if line.part in _PASSES), key=lambda line: line.count, default=None)
        if line is not None and line.part == "backward":  # Autograd's own work, which no line of the user's could move.
            return
        seen += f", and launching {plural(round(launches) or 1, 'kernel')} cannot account for that"
        yield _at("host-bound", ms, line.site if line else None, seen, _FOR_HOST_WORK)
        return
    seen += f", and the model launches {launches:.0f} kernels one by one"
    if syncs:
        seen += f". It also synchronises {plural(syncs, 'time')}, which a CUDA graph cannot include"
    generate = _most_called(evidence, "generate")
    callee = generate or _most_called(evidence, "forward")
    yield _at("host-bound", ms, callee.site if callee else None, seen, _FOR_GENERATE if generate else None)


def host_sync(evidence: Evidence) -> Iterator[StepFinding]:
    trace = _of_idling_gpu(evidence)
    if trace is None or not (ms := _sync_ms(evidence, trace)):
        return
    part, work = max(trace.parts.items(), key=lambda named: named[1].wait_ms)
    is_upload = work.upload_wait_ms > work.wait_ms / 2
    seen = (
        f"the host waits at least {work.wait_ms:.3g} ms a step for the GPU{' before a copy to it' * is_upload}, "
        f"and the GPU idles for {evidence.step_ms - trace.device_busy_ms:.3g} ms"
    )
    yield _at(
        "host-sync", ms, _waiting_line(evidence, part, work.wait_share), seen, _FOR_UPLOADS if is_upload else None
    )


def slow_optimizer(evidence: Evidence) -> Iterator[StepFinding]:
    """Only for torch's own optimizers that have a fused form. Others of the same name run kernels of their own."""
    optimizer, trace = _most_called(evidence, "optimizer"), evidence.trace
    if optimizer is None or trace is None or _waits_for_input(evidence):
        return
    work, part_ms = trace.part("optimizer"), evidence.part_ms("optimizer")
    is_unfused = all("at::native" in name and "Fused" not in name for name in work.kernel_names)
    ms = part_ms * _SAVED_BY_FUSING.get(optimizer.name, 0.0)
    if work.launches and is_unfused and _is_worth(evidence, ms):
        seen = f"{optimizer.name} is not fused: it takes {part_ms:.3g} ms a step, for {work.launches:.0f} launches"
        yield _at("slow-optimizer", ms, optimizer.site, seen)


def slow_optimizer_on_cpu(evidence: Evidence) -> Iterator[StepFinding]:
    """A CPU launches nothing, so Adam's last operation on each parameter shows that it is not fused."""
    optimizer, host = _most_called(evidence, "optimizer"), evidence.host
    if optimizer is None or host is None or evidence.process.record.device or _waits_for_input(evidence):
        return
    part_ms = evidence.part_ms("optimizer")
    ms = part_ms * _SAVED_BY_FUSING.get(optimizer.name, 0.0)
    if host.adam_updates and _is_worth(evidence, ms):
        seen = f"{optimizer.name} is not fused: it takes {part_ms:,.1f} ms a step, in several passes over each tensor"
        yield _at("slow-optimizer", ms, optimizer.site, seen)


def cpu_beside_gpu(evidence: Evidence) -> Iterator[StepFinding]:
    model, model_ms = _most_called(evidence, "forward"), sum(map(evidence.part_ms, _PASSES))
    is_large = model_ms >= max(_MIN_CPU_MS, _MIN_CPU_SHARE * evidence.step_ms)
    if model is not None and is_large and evidence.process.record.has_unused_gpu:
        seen = f"{model.name} takes {model_ms:,.0f} ms a step on the CPU, and the program puts nothing on the GPU"
        yield _at("cpu-beside-gpu", model_ms * _SAVED_BY_GPU, model.site, seen)


def _of_idling_gpu(evidence: Evidence) -> TraceSummary | None:
    """The trace, unless the GPU's idling has another cause: the input, or compiling that goes on."""
    return None if _waits_for_input(evidence) or evidence.process.is_still_compiling else evidence.trace


def _waits_for_input(evidence: Evidence) -> bool:
    return evidence.part_ms("input") >= _MAX_INPUT_SHARE * evidence.step_ms


def _sync_ms(evidence: Evidence, trace: TraceSummary) -> float:
    """Estimate what synchronising costs, or 0 if little. Without it, a step takes the host's work or the GPU's."""
    ms = min(sum(work.wait_ms for work in trace.parts.values()), evidence.step_ms - trace.device_busy_ms)
    return ms if _is_worth(evidence, ms) else 0.0


def _waiting_line(evidence: Evidence, part: str, share: float) -> Site | None:
    """Of the part's lines that synchronise, take the one in which most time was spent.

    torch does not report an explicit `synchronize`. Its line is the one whose share of samples is nearest the waits'.
    """
    lines = [line for line in evidence.lines if line.part == part]
    expected = share * sum(line.count for line in lines)
    syncing = [line for line in lines if line.syncs]
    if syncing and sum(line.count for line in syncing) >= expected / 2:
        return max(syncing, key=lambda line: line.count).site
    return min(lines, key=lambda line: abs(line.count - expected)).site if lines else None


def _is_worth(evidence: Evidence, ms: float) -> bool:
    return ms >= _MIN_GAIN_MS and evidence.matters(ms)


def _most_called(evidence: Evidence, kind: Kind) -> Callee | None:
    callees = (callee for callee in evidence.process.record.callees if callee.kind == kind)
    return max(callees, key=lambda callee: callee.calls, default=None)


def _at(cause_id: str, ms: float, site: Site | None, seen: str, fix: str | None = None) -> StepFinding:
    return finding(cause_id, ms, site.file if site else None, site.line if site else None, seen, fix)
