"""What an observed program's processes are asked to do. It reaches them as JSON in an environment variable."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from .accuracy.record import AccuracyRequest
from .observe.deadline import Deadline
from .portable_paths import native_path, portable_path
from .steps.record import Schedule, StepRequest

# Set for a program of torchrig's own, which must compile in any locale and folder. A user's is left as it is.
OWN_PROGRAM_VARIABLE = "TORCHRIG_OWN_PROGRAM"
_PATHS = ("folder", "prelude", "held_writes", "turnstile")


@dataclass(frozen=True)
class CaptureRequest:
    """What a captured process is asked to do."""

    folder: str
    steps: int | None = None
    real_tensors: bool = False
    uncompiled: bool = False


@dataclass(frozen=True)
class Observation:
    capture: CaptureRequest | None = None
    steps: StepRequest | None = None
    accuracy: AccuracyRequest | None = None
    prelude: str | None = None  # A script to run as soon as torch is imported, such as a recipe.
    held_writes: str | None = None  # The folder that takes what the program writes, in place of its own files.
    deadline: Deadline | None = None

    @property
    def folders(self) -> list[str]:
        """The folders that torchrig itself writes to from inside the program."""
        turnstile = [self.steps.turnstile] if self.steps and self.steps.turnstile else []
        parts = (self.capture, self.steps, self.accuracy, self.deadline)
        return [part.folder for part in parts if part is not None] + turnstile

    def to_text(self) -> str:
        return json.dumps(asdict(self, dict_factory=lambda fields: _with_paths(dict(fields), portable_path)))

    @classmethod
    def from_text(cls, text: str) -> Observation:
        fields = json.loads(text, object_hook=lambda fields: _with_paths(fields, native_path))
        if fields["capture"]:
            fields["capture"] = CaptureRequest(**fields["capture"])
        if steps := fields["steps"]:
            schedule = steps["schedule"] and Schedule(**steps["schedule"])
            fields["steps"] = StepRequest(**{**steps, "schedule": schedule})
        if fields["accuracy"]:
            fields["accuracy"] = AccuracyRequest(**fields["accuracy"])
        if fields["deadline"]:
            fields["deadline"] = Deadline(**fields["deadline"])
        return cls(**fields)


def _with_paths(fields: dict[str, Any], spell: Any) -> dict[str, Any]:
    return {name: spell(value) if name in _PATHS and value else value for name, value in fields.items()}
