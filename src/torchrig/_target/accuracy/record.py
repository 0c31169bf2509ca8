"""What the runs of an accuracy check are asked, and what they write down. It needs no torch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

CallKind = Literal["compiled", "module", "generate", "backward", "optimizer", "data"]
ValueKind = Literal["output", "gradient", "input", "parameter", "buffer", "state", "hook"]
Precision = Literal["float64", "float32", "tf32", "float16", "bfloat16"]
# `record` is the eager run, and `check` the one in question. The others are eager too, and show what rounding can do:
# `precise` computes with more digits, `ties` lets each close decision go the other way, and `again` changes nothing.
Role = Literal["record", "check", "precise", "ties", "again"]

# The gap between 1 and the next number.
EPSILON: dict[Precision, float] = {
    "float64": 2.0**-52,
    "float32": 2.0**-23,
    "tf32": 2.0**-10,
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
}
NEVER_RAN = "never ran"  # Of a hook.
AT_START = " at the start"  # Ends the name of a value that was measured as a call got it.
RUNS, TAPES = "runs", "runs/tapes"  # The folders of what the runs write down, and of the eager run's tensors.


def lowest(precisions: Iterable[Precision]) -> Precision:
    return max(precisions, key=list(EPSILON).index, default="float64")


@dataclass(frozen=True)
class AccuracyRequest:
    folder: str  # Shared by all runs.
    run: str  # The name of this run's folder in it.
    role: Role
    steps: int | None = None
    whole_program: bool = False
    max_bytes: int = 0  # Of the tapes of all processes.
    recipes: list[str] = field(default_factory=list)
    backend: str | None = None
    until: str | None = None  # The key of the call that ends the run.
    fixed_dropout: bool = False
    eagers_random: bool = False  # Whether Inductor must draw random numbers as eager does.
    lowered_to: Precision | None = None  # What counts as a close decision, if not by the call's own precision.
    skips_optimizers: bool = False  # Their steps run as they are, unless they are a part of another call.


@dataclass
class Distance:
    """How far a value is from eager's. Sizes are root mean squares, and peaks are largest magnitudes."""

    kind: ValueKind
    name: str
    count: int = 1  # Of elements.
    size: float = 0.0  # Of the difference. For whole numbers, the share of elements that differ.
    peak: float = 0.0
    scale: float = 1.0  # The size of eager's value, or of its change if the call updates it.
    peak_scale: float = 1.0
    step: float = 0.0  # The size of one rounding of the value as it is stored.
    peak_step: float = 0.0
    alignment: float = 0.0  # The cosine between the difference and the value. It is 1 or -1 for a wrong factor.
    is_whole: bool = False
    lost: int = 0  # Elements that are NaN or infinite where eager's are not the same.
    gained: int = 0  # Elements that are finite where eager's are not.
    overflown: int = 0  # Elements of eager's that are not finite, other than a mask's.
    dtype: str | None = None  # If it is not eager's: both, in words.
    mismatch: str | None = None  # In words, how it differs in more than its numbers.
    problem: str | None = None  # Why it could not be compared.


@dataclass
class CallRecord:
    """A call that has ended. The eager run describes it, and the others measure it."""

    key: str  # The same in every run.
    kind: CallKind
    name: str
    index: int = 0
    number: int = 1
    step: int = 1
    file: str | None = None
    line: int | None = None
    shapes: list[str] = field(default_factory=list)
    is_new_shape: bool = False
    is_nested: bool = False
    precision: Precision = "float64"
    has_drawn: bool = False  # Random numbers.
    has_drawn_others: bool = False  # It left the generators in another state than eager did.
    compared: int = 0
    distances: list[Distance] = field(default_factory=list)  # Values that agree bit for bit are left out.
    problem: str | None = None


@dataclass
class ProcessRecord:
    """One process of one run. Its calls are written beside it, a line each."""

    name: str  # The same in every run.
    torch: str
    rank: int | None = None
    device: str | None = None
    graphs: int = 0
    lowerings: dict[str, Precision] = field(default_factory=dict)  # By what lowers it, such as `autocast bfloat16`.
    exception: str | None = None
    is_overwritten: bool = False
    notes: list[str] = field(default_factory=list)
