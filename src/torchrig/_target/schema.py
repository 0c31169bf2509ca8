"""The dump's records, declared once for capture, replay and the host.

docs/formats.md describes the stored form. Python 3.9 has no `NotRequired`, so each record's required fields stand
in a base class and its optional ones in a subclass.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Union

# The C allocator reuses freed blocks below this size, at most, and takes larger ones from the system.
RECYCLED_BYTES = 32 * 2**20
ASCEND_SWITCH = "INDUCTOR_ASCEND_DUMP_FX_GRAPH"
# In torch_npu/_inductor/config.py, any of these turns dumping on. A launch then rewrites its data.pth.
ASCEND_DUMP_SWITCHES = (ASCEND_SWITCH, "INDUCTOR_ASCEND_CHECK_ACCURACY", "AOTI_ASCEND_DEBUG_KERNEL")
ASCEND_FOLDER = "ascend"  # In a recording.
UNCOMPILED_JOURNAL = ".uncompiled.jsonl"
CUT_JOURNAL = "cut-"  # The start of its name, once a write has failed.
MAX_VALUE_BYTES = 256 * 2**20  # Of one stored tensor, uncompressed.

Argument = Any  # A JSON scalar, a list of arguments, a TensorEntry, or a tagged scalar such as {"float": "inf"}.
LaunchConfig = dict[str, Any]  # A Triton kernel's block sizes, `num_warps` and `num_stages`.
Phase = Literal["forward", "backward"]
Role = Literal["updated", "output", "new-output"]  # Changed in place, written whole, or also allocated for the call.


class TensorData(TypedDict, total=False):
    """Where replay gets a tensor's values. With none of these, it draws them."""

    values: str  # A stored file.
    recipe: str
    output: int  # Which of the recipe's results.
    range: list[int]  # The smallest and the largest value.


class _TensorLayout(TypedDict):
    shape: list[int]
    stride: list[int]
    dtype: str
    device: str
    storage: int  # Equal for aliases within one call.
    offset: int


class TensorEntry(_TensorLayout, TensorData, total=False):
    role: Role


class Arguments(TypedDict):
    args: list[Argument]
    kwargs: dict[str, Argument]


class RecipeEntry(Arguments):
    """An operation that recomputes an integer input of another."""

    op: str


class _Call(TypedDict):
    settings: str


class CallEntry(_Call, total=False):
    """A call of an `op` or a `kernel`: its arguments, or the `problem` that keeps it from being replayed."""

    op: str
    kernel: str
    args: list[Argument]
    kwargs: dict[str, Argument]
    problem: str
    gradient: bool  # It is the backward pass of `op`.
    grid: list[int]  # Of a Triton kernel, before torch 2.7.
    held_bytes: int  # torch_npu only: the size of the kernel's stored arguments.
    of: str  # torch_npu only: the kernel whose graph holds this operation,
    step: int  # and its position there.


class _Kernel(TypedDict):
    builder: str  # The method of Inductor's AsyncCompile that makes it.


class KernelEntry(_Kernel, total=False):
    file: str
    args: list[Any]  # The builder's, with None in place of the source.
    kwargs: dict[str, Any]
    vector_bits: int


class _Settings(TypedDict):
    threads: int
    deterministic: bool


class SettingsEntry(_Settings, total=False):
    """torch's global settings. The flags of its backends stand beside these, by dotted name."""

    cpp: dict[str, Any]


class _Op(TypedDict):
    call: str
    phase: Literal["forward", "backward", "branch"]


class OpEntry(_Op, total=False):
    """An operation that eager runs."""

    checkpointed: bool
    within: str  # The convolution whose time includes this bias step.


class _Run(TypedDict):
    ops: dict[str, OpEntry]


class RunEntry(_Run, total=False):
    """A traced graph at one set of sizes."""

    skipped: list[str]  # Operations that eager does not run, because an output is unused.
    fills: list[str]  # Calls that make the zero gradients for such outputs.


class _Launch(TypedDict):
    call: str
    site: int  # Its line in the generated module.
    ops: list[str]


class LaunchEntry(_Launch, total=False):
    """A kernel launch or library call of compiled code."""

    name: str
    baseline: Literal["unknown", "same-call"]
    assists: list[str]
    finishes: str
    bytes: int
    sources: list[str]
    op_sources: dict[str, str]  # Which of them each operation comes from.
    modules: list[str]
    rewritten: str
    unchecked: str


class PassDefinition(TypedDict):
    run: str
    phase: Phase
    launches: list[LaunchEntry]


class _Pass(PassDefinition):
    calls: int


class PassEntry(_Pass, total=False):
    """A run's forward or backward pass."""

    stand_ins: int  # How many of its calls had other sizes, near to its own.
    stand_in_scale: float  # Their elements in all, as a multiple of those of one call at its own sizes.


class SourceEntry(TypedDict):
    file: str
    line: int
    code: str


class _CheckStep(TypedDict):
    call: str


class CheckStep(_CheckStep, total=False):
    """A launch within a check. Its tables are keyed by the argument's position."""

    reads: dict[str, tuple[str, int]]  # The value's name, and the offset into it.
    writes: dict[str, str]
    returns: str


class CheckValue(TypedDict):
    """Where a value of the graph lies in a buffer."""

    value: str
    size: list[int]
    stride: list[int]
    offset: int
    dtype: str


class CheckOutput(CheckValue):
    node: int


class CheckNode(TypedDict, total=False):
    """A node of the graph: an input, with the fields of a CheckValue, or else an `op` with its arguments."""

    value: str
    size: list[int]
    stride: list[int]
    offset: int
    dtype: str
    op: str
    args: list[Argument]
    kwargs: dict[str, Argument]
    input_stride: list[int]


class _Check(TypedDict):
    steps: list[CheckStep]
    nodes: list[CheckNode]
    outputs: list[CheckOutput]


class CheckEntry(_Check, total=False):
    """Launches, and the slice of the graph that their values are compared with."""

    omitted: int  # How many outputs are no values of the graph.
    slight_gap: int  # The same, where they are a small share of the elements.
    drawn: list[str]  # Random outputs.


class _Whole(TypedDict):
    function: str
    phase: Phase
    compiled: bool


class WholeDefinition(_Whole, total=False):
    overflow: bool  # It gathers the shapes that came after the limit.


class WholeEntry(WholeDefinition):
    """The calls of one compiled function, in one phase and at one set of shapes."""

    calls: int
    samples_us: list[float]  # Capture leaves it empty, as the recorder's own time would be in it.
    work: dict[str, int]  # Of one call: counts of passes if it is compiled, or else of calls.


class _Index(TypedDict):
    python: str
    torch: str
    missed: dict[str, int]  # Calls of compiled code that were left out, by reason.
    settings: dict[str, SettingsEntry]
    kernels: dict[str, KernelEntry]
    configs: dict[str, LaunchConfig]
    recipes: dict[str, RecipeEntry]
    calls: dict[str, CallEntry]
    runs: dict[str, RunEntry]
    passes: dict[str, PassEntry]


class DumpIndex(_Index, total=False):
    """The contents of `dump.json`."""

    format: str
    version: int
    torchrig: str
    sources: dict[str, SourceEntry]
    checks: dict[str, CheckEntry]
    wholes: dict[str, WholeEntry]
    processes: int
    steps: int  # The limit that stopped the program.
    gpus: list[str]  # Those that went unused.
    ran_uncompiled: bool
    uncompiled_problem: str
    outside_wholes: bool
    cause: str  # The id of a known failure that the program met.
    failed: bool  # The program did not succeed, so it may have had more steps to run.
    interrupted: bool  # It was read from the journals of a capture that never finished.


class AscendManifest(TypedDict):
    """The contents of `dump.json` when capture had torch_npu write the dump."""

    format: str
    version: int
    torchrig: str
    python: str
    torch: str
    ascend_files: list[str]


Table = Literal["settings", "kernels", "configs", "recipes", "calls", "runs", "passes", "sources", "checks", "wholes"]


class ProcessRecord(TypedDict):
    kind: Literal["process"]
    python: str
    torch: str


class DefineRecord(TypedDict):
    kind: Literal["define"]
    table: Table
    key: str
    value: Mapping[str, Any]


class GridRecord(TypedDict):
    kind: Literal["grid"]
    key: str
    grid: list[int]


class CountRecord(TypedDict):
    """A pass was called."""

    kind: Literal["count"]
    key: str


class StandInRecord(TypedDict):
    """A call that is counted for a pass had other sizes, with `scale` times the elements."""

    kind: Literal["stand-in"]
    key: str
    scale: float


class UnusedGradientsRecord(TypedDict):
    kind: Literal["unused-gradients"]
    key: str
    skipped: list[str]
    fills: list[str]


class _WholeCallRecord(TypedDict):
    kind: Literal["whole-call"]
    key: str


class WholeCallRecord(_WholeCallRecord, total=False):
    work: dict[str, int]


class AheadOfTimeRecord(TypedDict):
    """The program built or loaded a model with AOTInductor."""

    kind: Literal["ahead-of-time"]


class UncompiledStepsRecord(TypedDict):
    """The program was stopped after so many steps, in which it called no compiled function."""

    kind: Literal["uncompiled-steps"]
    steps: int


class OutsideRecord(TypedDict):
    """Compiled code ran outside any whole call."""

    kind: Literal["outside"]


class StoppedRecord(TypedDict):
    kind: Literal["stopped"]
    steps: int


class CauseRecord(TypedDict):
    kind: Literal["cause"]
    id: str


class MissedRecord(TypedDict):
    """A call of compiled code was left out."""

    kind: Literal["missed"]
    reason: str


class UncompiledFailedRecord(TypedDict):
    kind: Literal["uncompiled-failed"]
    reason: str


class UnsupportedRecord(TypedDict):
    """Capture could not start in this process."""

    kind: Literal["unsupported"]
    reason: str


# One line of a journal.
JournalRecord = Union[
    ProcessRecord,
    DefineRecord,
    GridRecord,
    CountRecord,
    StandInRecord,
    UnusedGradientsRecord,
    WholeCallRecord,
    AheadOfTimeRecord,
    UncompiledStepsRecord,
    OutsideRecord,
    StoppedRecord,
    CauseRecord,
    MissedRecord,
    UncompiledFailedRecord,
    UnsupportedRecord,
]
