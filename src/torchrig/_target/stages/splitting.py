"""Taking some of the user's lines out of Dynamo's graphs, to see at which of them a fault needs the compiler."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable

from torch.fx.passes.split_module import split_module

from ..internals import stage_hooks
from .places import site_in


class Splitter:
    def __init__(self, lines: list[tuple[str, int]]) -> None:
        self._lines = lines
        self._is_in_stretch = False

    def compiled(self, original: Callable[..., Any], output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        """A hook for `dynamo-graph`. Each stretch comes back here when it is first called."""
        if self._is_in_stretch:
            return original(output, module, *args, **kwargs)
        nodes = [node for node in module.graph.nodes if node.op.startswith("call_")]
        stretches = [(is_eager, list(some)) for is_eager, some in itertools.groupby(nodes, self._is_eager)]
        numbers = {node: number for number, (_, some) in enumerate(stretches) for node in some}
        whole = split_module(module, module, lambda node: numbers.get(node, 0), keep_original_order=True)
        for number, (is_eager, _) in enumerate(stretches):
            if not is_eager:
                stretch = stage_hooks.compiled_like(output, getattr(whole, name := f"submod_{number}"))
                vars(whole)[name] = functools.partial(self._run, stretch)
        return whole.forward

    def _is_eager(self, node: Any) -> bool:
        site = site_in(node.meta.get("stack_trace"))
        return site is not None and (site.file, site.line) in self._lines

    def _run(self, stretch: Callable[..., Any], *args: Any) -> Any:
        self._is_in_stretch = True
        try:
            return stretch(*args)
        finally:
            self._is_in_stretch = False
