"""The private names that show which pieces of the compiler act on a program, and that stop it after one stage."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any, Callable

import torch

from ..levers.cures import early_keys
from ._hooks import find

CONFIGS = {
    "dynamo": "torch._dynamo.config",
    "functorch": "torch._functorch.config",
    "inductor": "torch._inductor.config",
}


class _PassesDone(BaseException):
    """Not an Exception, which Inductor would wrap in one of its own."""


def config(owner: str) -> Any:
    return importlib.import_module(CONFIGS[owner])


def bisector() -> Any:
    return getattr(*find("torch._inductor.compiler_bisector:CompilerBisector"))


def lowered_node() -> Any:
    return getattr(*find("torch._inductor.virtualized:V")).current_node


def traced_stack() -> str:
    """Return the stack of the user's operation that AOTAutograd is tracing, as text."""
    return torch.fx.traceback.get_current_meta().get("stack_trace") or ""


def cache_hits() -> int:
    counters = getattr(*find("torch._dynamo.utils:counters"))
    return int(counters["aot_autograd"]["autograd_cache_hit"] + counters["inductor"]["fxgraph_cache_hit"])


def real_tensors() -> contextlib.AbstractContextManager[Any]:
    """Lets a hook compute with real tensors while the compiler works with fake ones."""
    return getattr(*find("torch.utils._python_dispatch:_disable_current_modes"))()  # type: ignore[no-any-return]


def watch_early_decompositions(seen: Callable[[Any], None]) -> None:
    def watched(op: Any, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        seen(op)
        return kernel(*args, **kwargs)

    for name in list(torch.ops.aten):
        packet = getattr(torch.ops.aten, name)
        for op in [getattr(packet, overload) for overload in list(packet)]:
            for key in early_keys():
                if callable(op.py_kernels.get(key)):
                    op.py_kernels[key] = functools.partial(watched, op, op.py_kernels[key])
                    op._dispatch_cache.clear()


def register_splitting_backend(name: str) -> None:
    """Add a backend that runs Dynamo's graph in eager, but with the decompositions that come before AOTAutograd."""
    dispatcher = getattr(*find("torch._dispatch.python:enable_python_dispatcher"))

    def backend(module: Any, inputs: Any) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            with dispatcher():
                return module(*args)

        return run

    getattr(*find("torch._dynamo:register_backend"))(backend, name=name)


def compiled_like(output: Any, module: Any) -> Any:
    """Compile a graph module with the backend and the options of the graph that Dynamo is building."""
    getattr(*find("torch.fx._lazy_graph_module:_LazyGraphModule")).force_recompile(module)

    def call(*args: Any) -> Any:
        return module(*args)

    # Dynamo counts recompiles, and learns which sizes vary, by a function's code and its name.
    call.__code__ = call.__code__.replace(co_name=f"call_{id(module)}")
    return getattr(*find("torch._dynamo:optimize"))(output.compiler_fn)(call)


def stop_after_passes(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """A hook for `post-grad-passes`. Only the outermost of its recursive calls ends the compilation."""
    _depth.append(None)
    try:
        original(*args, **kwargs)
    finally:
        _depth.pop()
    if not _depth:
        raise _PassesDone


def run_in_eager(original: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
    """A hook for `inductor-graph`, which returns the graph as Inductor's passes have left it."""
    with contextlib.suppress(_PassesDone):
        original(module, *args, **kwargs)
        raise RuntimeError("Inductor compiled a graph without its last passes")
    module.recompile()
    return getattr(*find("functorch.compile:make_boxed_func"))(module.forward)


_depth: list[None] = []
