"""What the step timer is asked to do, and what it writes for each process. This needs no torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .compile_record import CompileEvents

# The calls that the timer sees. Time counts for the innermost one, and in none of them it is the part `other`.
Kind = Literal["input", "forward", "generate", "backward", "optimizer"]
Part = Literal["input", "forward", "generate", "backward", "optimizer", "other"]
# `plain` steps give the step's time. `eager` and `compiled` ones take turns, to compare. `observed` ones are slowed.
Mode = Literal["plain", "eager", "compiled", "observed"]

GENERATE_MODULE = "transformers.generation.utils"
RECORD_PATTERN = "steps-*.json"
PART_PREFIX = "torchrig: "  # Of the trace's spans that mark the parts.


@dataclass(frozen=True)
class Schedule:
    """How many steps to run in each phase, whatever their times."""

    plain: int
    compared: int
    observed: int


@dataclass(frozen=True)
class StepRequest:
    folder: str
    steps: int | None = None  # Steady steps to time. Without it, as many as it takes for their median to settle.
    anchor: str | None = None  # The kind or the name of the call that ends a step.
    schedule: Schedule | None = None
    observe: bool = True  # Whether to end with steps under the profiler.
    turnstile: str | None = None  # The folder through which the host says how many steps may run.
    is_endless: bool = False  # Time plain steps only, for as long as the program runs.


@dataclass(frozen=True)
class Site:
    """A line in the user's own code."""

    file: str
    line: int


@dataclass(eq=False)
class Callee:
    """Something that the program calls: a data loader, a module, a compiled function or an optimizer."""

    kind: Kind
    name: str
    site: Site | None  # Of its first call.
    compiled: bool = False
    calls: int = 0


@dataclass
class Step:
    mode: Mode
    us: float = 0.0
    parts_us: dict[Part, float] = field(default_factory=dict)
    compiled_calls: int = 0
    compile_us: float = 0.0  # Of `us`, in calls during which something compiled.
    page_faults: int = 0  # On Linux.
    is_warm_up: bool = False  # It compiled, or was the first of its mode, or the timer was still finding modules.


@dataclass
class LineSamples:
    """How often the observed steps were found at one line, in one part."""

    site: Site
    part: Part
    count: int
    syncs: int = 0  # How often torch said there that an operation waits for the GPU.


@dataclass
class StepRecord:
    """All that one process has learned so far."""

    pid: int
    torch: str
    rank: int | None = None
    device: str | None = None  # The name of the GPU that the program uses.
    has_unused_gpu: bool = False  # CUDA is available, but the program put nothing on a GPU.
    anchor: Callee | None = None
    callees: list[Callee] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # The latest ones.
    step_count: int = 0
    compile_us: float = 0.0  # Also before the first step.
    peak_memory_bytes: int | None = None  # torch's on the GPU, or else the process's own.
    usable_gpu_bytes: int | None = None  # What is free on its GPU, with what torch holds there.
    cpu: str | None = None  # As `device_name` describes it.
    threads: int | None = None  # torch's, for operations on the CPU.
    has_triton: bool | None = None
    mode: Mode = "plain"  # The one that it was last in.
    stopped: bool = False  # The timer had enough, and stopped the program.
    trace: str | None = None  # The observed steps' trace, in the request's folder.
    lines: list[LineSamples] = field(default_factory=list)
    compile_events: CompileEvents = field(default_factory=CompileEvents)
    problems: list[str] = field(default_factory=list)
