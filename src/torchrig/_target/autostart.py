"""The first thing that runs in an observed program: it sets up each part of the request to start when it can."""

from __future__ import annotations

import contextlib
import functools
import os
import sys

from .accuracy.record import AccuracyRequest
from .common.any_machine import allow_any_locale_and_folder
from .observation import OWN_PROGRAM_VARIABLE, Observation
from .observe.deadline import note_line_at
from .observe.imports import after_import
from .observe.recipe import run_recipe
from .observe.stopping import note_stop_in
from .steps.record import GENERATE_MODULE, StepRequest

_hooks = contextlib.ExitStack()  # Held until the process ends.


def arm(text: str) -> None:
    observation = Observation.from_text(text)
    if observation.held_writes is not None:
        try:
            _hold_writes(observation.held_writes, observation.folders)
        except Exception as error:  # Python would only mention it, and let the program write for real.
            sys.stderr.write(f"torchrig cannot hold back this program's writes, and so does not run it: {error!r}\n")
            sys.stderr.flush()
            os._exit(1)
    if observation.deadline is not None:
        note_line_at(observation.deadline)
    if os.environ.get(OWN_PROGRAM_VARIABLE):  # Before a recipe, which may import Inductor's templates.
        after_import("torch", allow_any_locale_and_folder)
    if (prelude := observation.prelude) is not None:
        after_import("torch", lambda: run_recipe(prelude))
    if (steps := observation.steps) is not None:
        after_import("torch", lambda: _time_steps(steps))
        after_import(GENERATE_MODULE, lambda: None)  # It may be the first to import torch, and is then half run.
    if (accuracy := observation.accuracy) is not None:
        after_import("torch", lambda: _check_accuracy(accuracy))
        after_import(GENERATE_MODULE, lambda: None)
    if observation.capture is not None:
        from .capture.autostart import arm_capture

        arm_capture(observation.capture, _hooks)


def _hold_writes(folder: str, own_folders: list[str]) -> None:
    from .hold.install import hold_writes
    from .hold.native import ADAPTERS, adapt

    def adapt_torch() -> None:
        from .internals.file_hooks import TORCH_ADAPTERS, keep_redirection_from_dynamo

        adapt("torch", TORCH_ADAPTERS, files)
        after_import("torch._dynamo", keep_redirection_from_dynamo)

    files = hold_writes(folder, own_folders)
    note_stop_in(folder)
    for module, adapters in ADAPTERS.items():
        after_import(module, functools.partial(adapt, module, adapters, files))
    after_import("torch", adapt_torch)


def _time_steps(request: StepRequest) -> None:
    from .steps.hooks import install

    install(request, _hooks)


def _check_accuracy(request: AccuracyRequest) -> None:
    from .accuracy.hooks import install

    install(request, _hooks)
