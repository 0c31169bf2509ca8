"""The changes that a recipe can hold. Each is one call of a function in `_target/levers/`, with its reason."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import ClassVar, Literal, NamedTuple

from .._format import plural


@dataclass(frozen=True)
class Change:
    """The lever is called with the fields, in their order."""

    lever: ClassVar[str]
    title: ClassVar[str]  # Formatted with the fields.
    reason: ClassVar[str]
    # What it does to results: nothing, other rounding, or less precision.
    numerics: ClassVar[Literal["same", "rounding", "lossy"]] = "rounding"
    # Where it holds. `torch`: it uses private names, so only on the minor version that it was tried on.
    # `device`: only on the kind of device that it was tried on. `model`: only on that model of GPU or CPU.
    bound_to: ClassVar[tuple[Literal["torch", "device", "model"], ...]] = ()

    def arguments(self) -> tuple[object, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def __str__(self) -> str:
        values = vars(self).items()
        return self.title.format(
            **{name: ", ".join(value) if isinstance(value, tuple) else value for name, value in values}
        )


@dataclass(frozen=True)
class Compile(Change):
    """`modules` are class names. DistributedDataParallel stands for the module inside it."""

    modules: tuple[str, ...]
    lever = "compile_modules"
    title = "compile {modules}"
    reason = "Compiled code fuses operations, and runs less Python."


@dataclass(frozen=True)
class CompileBlocks(Change):
    """`modules` are the class names of whole models. The recipe finds their blocks."""

    modules: tuple[str, ...]
    lever = "compile_blocks"
    title = "compile the repeated blocks of {modules}"
    reason = "Equal blocks share one compilation, so the program starts sooner than if it were compiled whole."


@dataclass(frozen=True)
class DontCompile(Change):
    """`names` are those of the classes or functions that the program passes to `torch.compile`. None means all."""

    names: tuple[str, ...] = ()
    lever = "dont_compile"
    reason = "It is better off in eager mode."

    def __str__(self) -> str:
        return f"do not compile {', '.join(self.names) or 'anything'}"


@dataclass(frozen=True)
class SkipFunction(Change):
    """One function, wherever compiled code calls it. `name` is its bare name, and `file` the end of its path."""

    name: str
    file: str
    lever = "skip_function"
    title = "leave {name} in {file} uncompiled"
    reason = "This function runs in eager mode, and the code around it stays compiled."
    bound_to = ("torch",)


@dataclass(frozen=True)
class Backend(Change):
    name: str
    lever = "use_backend"
    title = "compile with the {name} backend"
    reason = "It takes the place of the backend and mode that the program asks for."


@dataclass(frozen=True)
class CudaGraphs(Change):
    """For whatever is compiled, by the program or by the recipe. Without Triton, eager's kernels are replayed."""

    triton: bool = True
    lever = "use_cuda_graphs"
    reason = "One launch replays all kernels. Results that the program keeps are copied out of the graph's memory."
    bound_to = ("torch", "device")

    def __str__(self) -> str:
        return "use CUDA graphs" + ("" if self.triton else " without Triton")


@dataclass(frozen=True)
class NoCudaGraphs(Change):
    lever = "drop_cuda_graphs"
    title = "do not use CUDA graphs"
    reason = "The same kernels are launched one by one, whatever mode the program asks for."
    numerics = "same"


@dataclass(frozen=True)
class BackwardInThread(Change):
    lever = "keep_backward_in_thread"
    title = "run the backward pass in the program's thread"
    reason = "Otherwise each step wakes a second thread for the GPU, and both go on with cold CPU caches."
    bound_to = ("device",)


@dataclass(frozen=True)
class Shapes(Change):
    dynamic: bool
    lever = "set_shapes"

    @property
    def reason(self) -> str:  # type: ignore[override]
        return "One compilation serves all sizes." if self.dynamic else "Each size gets kernels of its own."

    def __str__(self) -> str:
        return f"compile for {'dynamic' if self.dynamic else 'static'} shapes"


@dataclass(frozen=True)
class RecompileLimit(Change):
    limit: int
    lever = "set_recompile_limit"
    title = "raise the recompile limit to {limit}"
    reason = "Past the limit, a function runs in eager mode."


@dataclass(frozen=True)
class MendBreaks(Change):
    lever = "mend_breaks"
    title = "keep item(), data-dependent sizes and printing in the graph"
    reason = "Each would split the graph. What is printed comes out after the graph has run."
    bound_to = ("torch",)


@dataclass(frozen=True)
class Setting(Change):
    """One value in a compiler's `config`. It wins over the `mode` and `options` that the program asks for."""

    name: str  # May be dotted, as in `triton.multi_kernel`.
    value: bool | int | float | str | None
    owner: Literal["inductor", "dynamo", "functorch"] = "inductor"
    lever = "set_config"
    title = "set {name} to {value}"
    reason = "A setting of the compiler."
    bound_to = ("torch",)


@dataclass(frozen=True)
class NoDecomposition(Change):
    op: str  # As in `aten.tanh.default`, or `aten.tanh` for all overloads.
    lever = "drop_decomposition"
    title = "do not decompose {op}"
    reason = "The operation stays whole, and runs eager's kernel."
    bound_to = ("torch",)


@dataclass(frozen=True)
class NoLowering(Change):
    op: str  # As for NoDecomposition.
    lever = "drop_lowering"
    title = "generate no code for {op}"
    reason = "The operation runs eager's kernel."
    bound_to = ("torch",)


class EagerOp(NamedTuple):
    op: str  # As in `aten.tanh.default`.
    shape: tuple[int, ...]  # Of its first argument.


@dataclass(frozen=True)
class LeaveToEager(Change):
    """Run these operations with eager's kernels, on these shapes only."""

    names: tuple[str, ...]
    ops: tuple[EagerOp, ...]
    more_shapes: int = 0  # How many were added to those of one kernel.
    lever = "leave_to_eager"
    reason = "Eager's kernel is faster when the first tensor has this shape."
    bound_to = ("torch", "device")

    def arguments(self) -> tuple[object, ...]:
        return ([tuple(op) for op in dict.fromkeys(self.ops)],)

    def __str__(self) -> str:
        more = f", and on {plural(self.more_shapes, 'more shape')}" if self.more_shapes else ""
        return f"leave {', '.join(self.names)} on {'x'.join(map(str, self.ops[0].shape))} to eager{more}"


class FixedLaunch(NamedTuple):
    identity: str
    name: str
    launch: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class FixLaunches(Change):
    """Launch these kernels with these blocks and warps."""

    launches: tuple[FixedLaunch, ...]
    lever = "fix_launches"
    reason = "These blocks and warps are faster, for as long as a kernel's sizes, types and code stay the same."
    bound_to = ("torch", "model")

    def arguments(self) -> tuple[object, ...]:
        return ([(fixed.name, fixed.identity, dict(fixed.launch)) for fixed in self.launches],)

    def __str__(self) -> str:
        return f"fix the launch configuration of {plural(len(self.launches), 'kernel')}"


@dataclass(frozen=True)
class CheapGelu(Change):
    lever = "use_cheap_gelu"
    title = "use a cheaper GELU in compiled graphs"
    reason = "In half precision on a GPU, one power of two gives GELU to its last digit, at less cost than erf or tanh."
    bound_to = ("torch", "device")


@dataclass(frozen=True)
class FusedOptimizer(Change):
    lever = "fuse_optimizers"
    title = "use the fused optimizer"
    reason = "One kernel updates many parameters. Checkpoints stay as they were."
    bound_to = ("torch",)


@dataclass(frozen=True)
class CompiledOptimizer(Change):
    """For torch's optimizers that have no fused kernel."""

    lever = "compile_optimizers"
    title = "compile the optimizer's step"
    reason = "Its many small operations become a few kernels. Checkpoints stay as they were."
    bound_to = ("torch",)


@dataclass(frozen=True)
class ChannelsLast(Change):
    """`modules` are the class names of whole models."""

    modules: tuple[str, ...]
    lever = "use_channels_last"
    title = "use channels_last in {modules}"
    reason = "Convolutions need not reorder their data."


@dataclass(frozen=True)
class CudnnBenchmark(Change):
    lever = "benchmark_cudnn"
    title = "turn on cudnn.benchmark"
    reason = "cuDNN times its algorithms once for each shape, and keeps the fastest."
    bound_to = ("device",)


@dataclass(frozen=True)
class Attention(Change):
    backend: Literal["cudnn", "flash", "efficient"]
    lever = "prefer_attention"
    title = "prefer {backend} attention"
    reason = "The other backends still take the calls that this one cannot."
    bound_to = ("torch", "model")


@dataclass(frozen=True)
class StaticGenerate(Change):
    """For transformers' `generate`. It compiles by itself, and needs neither Compile nor CudaGraphs."""

    triton: bool = True
    lever = "speed_up_generate"
    reason = "With a cache of fixed size, every token is the same work, which is replayed with little Python."
    bound_to = ("torch",)

    def __str__(self) -> str:
        return "generate with a static cache and a " + ("compiled step" if self.triton else "CUDA graph without Triton")


@dataclass(frozen=True)
class LoaderWorkers(Change):
    """Only loaders without workers whose data and order would stay the same. The recipe checks that as it runs."""

    workers: int
    lever = "add_loader_workers"
    title = "load data with {workers} workers"
    reason = "The next batches load while a step runs. The data and their order stay the same."
    numerics = "same"
    bound_to = ("torch",)


@dataclass(frozen=True)
class PinMemory(Change):
    lever = "pin_batches"
    title = "load batches into pinned memory"
    reason = "They reach the GPU without a staging copy."
    numerics = "same"
    bound_to = ("device",)


@dataclass(frozen=True)
class Threads(Change):
    count: int
    lever = "set_threads"
    title = "set the number of CPU threads to {count}"
    reason = "More threads are not always faster."
    bound_to = ("model",)


@dataclass(frozen=True)
class KeepFreedMemory(Change):
    lever = "keep_freed_memory"
    title = "keep freed memory for the next step"
    reason = "Otherwise it goes back to the system, and each step waits for fresh pages. At most 1 GiB is kept."
    numerics = "same"


@dataclass(frozen=True)
class Tf32(Change):
    lever = "allow_tf32"
    title = "allow TF32"
    reason = "LOWERS PRECISION: float32 matrix products keep 10 bits of each factor's mantissa, not 23."
    numerics = "lossy"
    bound_to = ("device",)


@dataclass(frozen=True)
class Bfloat16(Change):
    """`modules` are the class names of whole models."""

    modules: tuple[str, ...]
    lever = "autocast_modules"
    title = "run {modules} in bfloat16"
    reason = "LOWERS PRECISION: autocast keeps 7 bits of the mantissa, not 23. Weights and outputs stay float32."
    numerics = "lossy"
    bound_to = ("device",)
