"""What a check of a program's results gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .._target.accuracy.record import AT_START, CallKind, Precision, ValueKind

Verdict = Literal["same", "rounding", "wrong", "unknown"]
Stage = Literal["dynamo", "autograd", "decomposition", "graph-pass", "codegen", "cuda-graphs"]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One value that a call affects, beside eager's. An error is a root mean square, as a share of the value's."""

    kind: ValueKind
    name: str  # Such as `output.logits` or `blocks.0.fc.weight`. Values stand in the model's own order.
    verdict: Verdict
    error: float | None = None  # From eager. None where the two differ in more than their numbers.
    reference_error: float | None = None  # At least this far from the more precise reference, if that was needed.
    eager_error: float | None = None  # Eager's own, from that reference.
    allowed: float | None = None  # What rounding could explain.
    reason: str | None = None  # In words, if it is wrong or unknown.

    @property
    def layer(self) -> str:
        """The module that a parameter, a buffer or a gradient belongs to. Otherwise the value's name."""
        is_owned = self.kind in ("parameter", "buffer", "gradient")
        return (self.name.rpartition(".")[0] if is_owned else "") or self.name


@dataclass(frozen=True, kw_only=True)
class ComparedCall:
    """A call that ran on both sides from the same state."""

    kind: CallKind
    name: str  # A function's, or a module's class. A backward pass has the name of the last call that it goes through.
    index: int  # Among the calls of its process, from 0.
    number: int  # Among the calls of this kind and name, from 1.
    step: int  # From 1.
    verdict: Verdict
    rank: int | None = None
    file: str | None = None  # The user's line that made the call.
    line: int | None = None
    shapes: list[str] = field(default_factory=list)  # Of its tensor arguments, such as `float32[8, 128]`.
    is_new_shape: bool = False
    differences: list[Difference] = field(default_factory=list)  # Values that agree bit for bit are left out.
    compared: int = 0  # How many values were compared.
    reason: str | None = None  # Why it is unknown.

    @property
    def results(self) -> list[Difference]:
        """Its outputs, and the inputs that it changed. A backward pass's input is the loss that it was given."""
        kinds = {"data": (), "backward": ("output",)}.get(self.kind, ("output", "input"))
        return [value for value in self.differences if value.kind in kinds and not value.name.endswith(AT_START)]

    @property
    def worst(self) -> Difference | None:
        """The wrong value with the largest error, or failing that any value with the largest."""
        return max(
            self.differences,
            key=lambda value: (value.verdict == "wrong", value.error is None, value.error or 0.0),
            default=None,
        )


@dataclass(frozen=True, kw_only=True)
class Check:
    """One run of a program, against its eager run."""

    verdict: Verdict
    reason: str | None = None  # One sentence, for `wrong` and `unknown`.
    calls: list[ComparedCall] = field(default_factory=list)  # In order, and by rank within one index.
    steps: int = 0
    error: float | None = None  # The largest of any output or changed input.
    gradient_error: float | None = None  # The largest of any backward pass, over all of its gradients together.
    lowered_to: Precision | None = None  # Set if this run computed less precisely than the eager one.
    reference: str | None = None  # The dtype of the more precise reference, if that was needed and could run.
    graphs: int = 0  # That Dynamo compiled.
    torch: str | None = None
    device: str | None = None  # The GPU's name.
    exit_code: int = 0  # The program's.
    exception: str | None = None  # The type of the exception that ended it.
    is_overwritten: bool = False  # The program used an output that a later call had overwritten, as CUDA graphs do.
    notes: list[str] = field(default_factory=list)  # What was changed or left out in order to compare.

    @property
    def agrees(self) -> bool:
        return self.verdict in ("same", "rounding")

    @property
    def first_wrong(self) -> ComparedCall | None:
        return next((call for call in self.calls if call.verdict == "wrong"), None)
