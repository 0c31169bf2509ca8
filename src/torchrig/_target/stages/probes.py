"""Changes to the compiler that serve to find a fault, and are no use as a cure. The host calls these by name."""

from __future__ import annotations

import contextlib
from typing import Any

from ..internals import hook, stage_hooks
from ..levers.compiling import separate_cache
from .places import site_in
from .record import SPLITTING_BACKEND

_hooks = contextlib.ExitStack()  # Held until the process ends.


def survey(folder: str, asked: list[str]) -> None:
    from .survey import Survey

    Survey(folder, asked).install(_hooks)


def add_splitting_backend() -> None:
    stage_hooks.register_splitting_backend(SPLITTING_BACKEND)


def generate_no_code() -> None:
    """Let Inductor's passes rewrite each graph, and then run it with eager's kernels."""
    stage_hooks.config("functorch").enable_autograd_cache = False
    separate_cache("no code")
    hook(_hooks, "lowering-pattern", lambda *args, **kwargs: None)
    hook(_hooks, "post-grad-passes", stage_hooks.stop_after_passes)
    hook(_hooks, "inductor-graph", stage_hooks.run_in_eager)


def only_at(lines: list[tuple[str, int]]) -> None:
    """Narrow the decompositions and lowerings that were dropped so far to those that come from these lines."""
    bisector = stage_hooks.bisector()
    is_disabled = bisector.disable_subsystem

    def disable_subsystem(backend: str, asked: str, debug_info: Any = None) -> bool:
        if not is_disabled(backend, asked, debug_info):
            return False
        is_lowering = asked == "lowerings"
        site = site_in(
            stage_hooks.lowered_node().meta.get("stack_trace") if is_lowering else stage_hooks.traced_stack()
        )
        return site is not None and (site.file, site.line) in lines

    bisector.disable_subsystem = staticmethod(disable_subsystem)
    separate_cache(ascii(lines))


def eager_at(lines: list[tuple[str, int]]) -> None:
    """Run these lines of each graph in eager, and compile the stretches between them apart."""
    from .splitting import Splitter

    hook(_hooks, "dynamo-graph", Splitter(lines).compiled)
