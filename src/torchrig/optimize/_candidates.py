"""The changes that may shorten a program's step. Each rule is a pure function of the program's traits.

An expected saving is an estimate: it decides what is tried and in which order, and never what is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from .._measure.noise import STEP_TIE
from .._recipes import changes
from .._recipes.changes import Change
from ._traits import Traits

COMPILING = "compiling"  # The slot of the changes that decide what is compiled.
_FUSABLE = {"Adam", "AdamW", "SGD"}
_COMPILABLE = {"Adadelta", "Adagrad", "Adamax", "NAdam", "RMSprop"}
_MAX_WORKERS = 8
_MORE_VERSIONS = 64
_MIN_LIKELY_SHARE = 0.03  # Of the step.
_PAGE_FAULT_MS = 1e-3

# In the names of a CPU's operations, and of cuBLAS's, cuDNN's and torch's kernels.
_CONVOLUTION = r"aten::(cudnn_|mkldnn_|_)?conv(olution|2d)|^(?!.*sdpa).*(fprop|wgrad|dgrad|conv_depthwise)"
_ATTENTION = r"flash|fmha|sdpa|attention"
_PRODUCT_ON_CPU = r"aten::(linear|matmul|mm|addmm|bmm|conv)"
_FULL_PRODUCT = r"^(?!.*(bfloat16|half|tf32)).*(sgemm|f32f32_f32f32|gemm_f32)"
_FLOAT32_PRODUCT = rf"{_FULL_PRODUCT}|tf32"


@dataclass(frozen=True)
class Candidate:
    change: Change
    saving_ms: float
    slot: str = ""  # Of those with one slot, a recipe holds only one.
    is_likely: bool = False  # The likely ones are tried together, first.
    needs_compiling: bool = False  # It acts only on compiled code.
    is_last: bool = False  # It compiles for long, and gains little.
    flag: str | None = None  # The word after `--allow`, for one that lowers precision.


def _compiling(traits: Traits) -> Iterator[Candidate]:
    if traits.generates:
        share = 0.7 if traits.on_gpu else 0.2
        change = changes.StaticGenerate(triton=traits.has_triton or not traits.on_gpu)
        yield Candidate(change, share * traits.step_ms, COMPILING, is_likely=True)
    elif traits.uncompiled:
        yield Candidate(changes.Compile(traits.uncompiled), 0.3 * traits.model_ms, COMPILING, not traits.compiles)
        if not traits.compiles:
            yield Candidate(changes.CompileBlocks(traits.uncompiled), 0.05 * traits.model_ms, COMPILING)


def _not_compiling(traits: Traits) -> Iterator[Candidate]:
    if traits.compiles:
        loss_ms = traits.step_ms - (traits.eager_ms or traits.step_ms) + traits.found_ms("recompile", "recompile-limit")
        if loss_ms > -0.1 * traits.step_ms:  # On a GPU, CUDA graphs are the likelier cure.
            is_likely = loss_ms > 0 and not traits.on_gpu and not traits.found_ms("recompile", "recompile-limit")
            yield Candidate(changes.DontCompile(), max(loss_ms, 0.02 * traits.step_ms), COMPILING, is_likely)


def _cuda_graphs(traits: Traits) -> Iterator[Candidate]:
    if not traits.on_gpu or traits.generates:
        return
    if traits.runs("GraphLaunch"):
        lost_ms = traits.found_ms("cuda-graph-rerecorded")
        saving_ms = lost_ms or 0.02 * traits.step_ms
        yield Candidate(changes.NoCudaGraphs(), saving_ms, "graphs", lost_ms > 0, needs_compiling=True)
        return
    is_likely = traits.idle_ms > _MIN_LIKELY_SHARE * traits.step_ms
    graphs = changes.CudaGraphs(triton=traits.has_triton)
    yield Candidate(graphs, traits.idle_ms, "graphs", is_likely, needs_compiling=True)
    if traits.has_triton and not traits.compiles:  # For a model that Inductor fails on.
        alone = changes.CudaGraphs(triton=False)
        yield Candidate(alone, traits.idle_ms / 20, "graphs", needs_compiling=True, is_last=True)


def _backward_thread(traits: Traits) -> Iterator[Candidate]:
    if traits.on_gpu and traits.part_ms("backward"):
        yield Candidate(changes.BackwardInThread(), 0.2 * traits.idle_ms, is_likely=True)


def _shapes(traits: Traits) -> Iterator[Candidate]:
    if lost_ms := traits.found_ms("recompile", "recompile-limit"):
        yield Candidate(changes.Shapes(dynamic=True), 2 * lost_ms, "shapes", is_likely=True, needs_compiling=True)
    elif traits.has_recompiled:  # Sizes that changed once are dynamic from then on.
        yield Candidate(changes.Shapes(dynamic=False), 0.05 * traits.model_ms, "shapes", needs_compiling=True)
    if lost_ms := traits.found_ms("recompile-limit"):
        yield Candidate(changes.RecompileLimit(_MORE_VERSIONS), lost_ms, needs_compiling=True)


def _graph_breaks(traits: Traits) -> Iterator[Candidate]:
    if traits.has_breaks and not traits.generates:
        lost_ms = traits.found_ms("graph-break")
        yield Candidate(changes.MendBreaks(), lost_ms or 0.1 * traits.model_ms, "", lost_ms > 0, needs_compiling=True)


def _optimizer(traits: Traits) -> Iterator[Candidate]:
    ms = traits.part_ms("optimizer")
    if _FUSABLE & {*traits.optimizers}:
        yield Candidate(changes.FusedOptimizer(), 0.6 * ms, is_likely=True)
    if _COMPILABLE & {*traits.optimizers} and (traits.has_triton or not traits.on_gpu):
        yield Candidate(changes.CompiledOptimizer(), 0.4 * ms)


def _convolutions(traits: Traits) -> Iterator[Candidate]:
    if traits.runs(_CONVOLUTION):
        ms = max(traits.ms_in(_CONVOLUTION), 0.2 * traits.model_ms)
        if traits.models:
            yield Candidate(changes.ChannelsLast(traits.models), 0.3 * ms, is_likely=traits.on_gpu)
        if traits.on_gpu:
            yield Candidate(changes.CudnnBenchmark(), 0.15 * ms, is_likely=True)


def _attention(traits: Traits) -> Iterator[Candidate]:
    """Which one wins depends on the GPU, the mask and the shapes."""
    if traits.on_gpu and (ms := traits.ms_in(rf"^(?!triton).*({_ATTENTION})")):
        ms *= traits.step_ms / (traits.busy_ms or traits.step_ms)  # Its share once the GPU sets the pace.
        other = changes.Attention("flash" if traits.runs(r"cudnn.*(sdpa|attention|flash)") else "cudnn")
        yield Candidate(other, 0.3 * ms, "attention")


def _loader(traits: Traits) -> Iterator[Candidate]:
    waits = traits.part_ms("input") > _MIN_LIKELY_SHARE * traits.step_ms
    if traits.has_loader and traits.can_fork and traits.cores > 1 and waits:
        workers = changes.LoaderWorkers(min(_MAX_WORKERS, max(2, traits.cores // 2)))
        yield Candidate(workers, 0.7 * traits.part_ms("input"), is_likely=traits.found_ms("input-wait") > 0)
    if traits.has_loader and traits.on_gpu:
        yield Candidate(changes.PinMemory(), 0.5 * traits.part_ms("copies"))


def _threads(traits: Traits) -> Iterator[Candidate]:
    """Never more: a program that has few was told to leave the other cores alone."""
    if not traits.on_gpu and traits.threads > 1:
        is_crowded = traits.threads > traits.cores
        fewer = changes.Threads(min(traits.cores, traits.threads // 2) if not is_crowded else traits.cores)
        yield Candidate(fewer, (0.3 if is_crowded else 0.04) * traits.step_ms, "threads", is_crowded)
        if fewer.count > 1:
            yield Candidate(changes.Threads(1), 0.02 * traits.step_ms, "threads")


def _host_memory(traits: Traits) -> Iterator[Candidate]:
    if not traits.on_gpu:
        yield Candidate(changes.KeepFreedMemory(), traits.page_faults * _PAGE_FAULT_MS, is_likely=True)


def _gelu(traits: Traits) -> Iterator[Candidate]:
    if traits.on_gpu and traits.has_triton and not traits.ms_in(_FULL_PRODUCT) > traits.step_ms / 10:
        ms = traits.ms_in("gelu") * traits.step_ms / (traits.busy_ms or traits.step_ms)
        yield Candidate(changes.CheapGelu(), 0.3 * ms, needs_compiling=True)


def _kernel_settings(traits: Traits) -> Iterator[Candidate]:
    if traits.on_gpu and traits.has_triton:
        # With it, Inductor also turns the matrix products of a single token into reductions.
        descent = changes.Setting("coordinate_descent_tuning", True)
        share = 0.1 if traits.generates else 0.03
        yield Candidate(descent, share * traits.step_ms, needs_compiling=True, is_last=not traits.generates)
        yield Candidate(
            changes.Setting("max_autotune", True), 0.02 * traits.step_ms, needs_compiling=True, is_last=True
        )


def _precision(traits: Traits) -> Iterator[Candidate]:
    if traits.on_gpu:
        yield Candidate(changes.Tf32(), 0.7 * traits.ms_in(_FULL_PRODUCT), is_likely=True, flag="tf32")
    ms = traits.ms_in(_FLOAT32_PRODUCT if traits.on_gpu else _PRODUCT_ON_CPU)
    if traits.models and ms > traits.step_ms / 10:  # Few CPUs have instructions for it.
        yield Candidate(changes.Bfloat16(traits.models), 0.6 * ms, is_likely=traits.on_gpu, flag="bf16")


RULES: tuple[Callable[[Traits], Iterable[Candidate]], ...] = (
    _compiling,
    _not_compiling,
    _cuda_graphs,
    _backward_thread,
    _shapes,
    _graph_breaks,
    _optimizer,
    _convolutions,
    _attention,
    _loader,
    _threads,
    _host_memory,
    _gelu,
    _kernel_settings,
    _precision,
)


def candidates_for(traits: Traits) -> list[Candidate]:
    """Return the candidates that are expected to save anything worth a line, the largest saving first."""
    found = [candidate for rule in RULES for candidate in rule(traits)]
    worthwhile = [candidate for candidate in found if candidate.saving_ms > STEP_TIE.margin(traits.step_ms)]
    return sorted(worthwhile, key=lambda candidate: -candidate.saving_ms)
