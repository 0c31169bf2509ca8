"""Writing down which pieces of the compiler act on a program, and at which of its lines."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import json
import os
import uuid
from typing import Any, Callable

import torch

from ..accuracy.calls import Call
from ..accuracy.comparer import last_call_watchers
from ..internals import hook, stage_hooks
from ..levers.compiling import separate_cache
from ..levers.cures import pattern_name
from ..steps.record import Site
from ..steps.sites import is_users
from .graphs import described_graph
from .places import site_in
from .record import SURVEY_PATTERN, Note, Piece, PieceKind, Value
from .sources import SourceWriter

_KERNEL_PREFIXES = ("cpp_fused", "triton_poi", "triton_red", "triton_per", "triton_tem", "triton_for", "triton_spl")
_NO_MATTER = ("inductor:compile_threads", "inductor:fallback_random")


class Survey:
    def __init__(self, folder: str, asked: list[str]) -> None:
        self._folder, self._asked = folder, asked
        self._pieces: set[Piece] = set()
        self._rewrites = 0
        self._sources: dict[Any, SourceWriter] = {}
        self._defaults = _settings()

    def install(self, stack: contextlib.ExitStack) -> None:
        # A graph from an earlier run would skip all these hooks. Hits within this run happen as they otherwise would.
        separate_cache(uuid.uuid4().hex)
        hook(stack, "frame-traced", self._frame_traced)
        hook(stack, "dynamo-graph", self._dynamo_graph)
        hook(stack, "decomposed", self._decomposed)
        hook(stack, "inductor-called", self._inductor_called)
        hook(stack, "graph-pass", self._pass_applied)
        hook(stack, "module-pass", self._pass_applied)
        hook(stack, "graph-pattern", functools.partial(self._pattern_applied, "pattern"))
        hook(stack, "replacement-pattern", functools.partial(self._pattern_applied, "pattern"))
        hook(stack, "lowering-pattern", functools.partial(self._pattern_applied, "fused-pattern"))
        hook(stack, "node-lowered", self._node_lowered)
        hook(stack, "module-compiled", self._module_compiled)
        stage_hooks.watch_early_decompositions(self._saw_decomposition)
        last_call_watchers.append(self._wrong_call_starts)

    def _write(self, note: Note) -> None:
        path = os.path.join(self._folder, SURVEY_PATTERN.replace("*", str(os.getpid())))
        with open(path, "a", encoding="ascii") as file:
            file.write(json.dumps(dataclasses.asdict(note)) + "\n")

    def _saw(self, kind: PieceKind, name: str, site: Site | None, origin: str = "") -> None:
        if (piece := Piece(kind, name, site, origin)) not in self._pieces:
            self._pieces.add(piece)
            self._write(Note(piece=piece))

    def _frame_traced(self, original: Callable[..., Any], tracer: Any, *args: Any, **kwargs: Any) -> Any:
        code = tracer.f_code
        if is_users(code.co_filename) and not code.co_name.startswith("torch_dynamo_resume"):
            if tracer.output.root_tx is tracer:
                # Only a script for a bug report is lost, and any of the user's objects can make this fail.
                with contextlib.suppress(Exception), stage_hooks.real_tensors():
                    writer = self._sources.setdefault(code, SourceWriter(code, tracer.f_globals))
                    self._write(Note(source=writer.with_call(tracer.f_locals)))
            elif code.co_name.isidentifier():
                self._saw("function", code.co_name, Site(os.path.abspath(code.co_filename), code.co_firstlineno))
        return original(tracer, *args, **kwargs)

    def _wrong_call_starts(self, call: Call) -> None:
        """A call that goes wrong in a graph made for an earlier one is never traced, yet a script needs both."""
        with contextlib.suppress(Exception):  # As above.
            writer, given = self._sources[call.callee.__code__], inspect.signature(call.callee)
            bound = given.bind(*call.args, **call.kwargs)
            bound.apply_defaults()
            self._write(Note(source=writer.with_call(bound.arguments)))

    def _dynamo_graph(self, original: Callable[..., Any], output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_settings({})
        with contextlib.suppress(Exception), stage_hooks.real_tensors():  # As above.
            self._write(Note(graph=described_graph(module, output.example_inputs())))
        hits = stage_hooks.cache_hits()
        compiled = original(output, module, *args, **kwargs)
        if stage_hooks.cache_hits() > hits:
            self._write(Note(uses=["cache"]))
        return compiled

    def _inductor_called(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        now = self._note_settings(kwargs.get("config_patches") or {})
        self._write(Note(uses=["inductor", "cuda-graphs"] if now["inductor:triton.cudagraphs"] else ["inductor"]))
        return original(*args, **kwargs)

    def _note_settings(self, options: dict[str, Any]) -> dict[str, Value]:
        now = {**_settings(), **_plain("inductor", options)}
        changed: dict[str, Value] = {
            name: value
            for name, value in now.items()
            if value != self._defaults.get(name) and name not in _NO_MATTER and not isinstance(value, str)
        }
        self._write(Note(changed=changed, settings={name: now[name] for name in self._asked if name in now}))
        return now

    def _decomposed(self, original: Callable[..., Any], mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(mode, op, *args, **kwargs)
        # Without a stack, it is Inductor that traces one of its own patterns.
        if result is not NotImplemented and stage_hooks.traced_stack():
            self._saw_decomposition(op)
        return result

    def _saw_decomposition(self, op: Any) -> None:
        if stack := stage_hooks.traced_stack():
            self._saw("decomposition", str(op.overloadpacket), site_in(stack))

    def _pass_applied(self, original: Callable[..., Any], observer: Any, *args: Any, **kwargs: Any) -> Any:
        before, rewrites = _outline(observer.gm), self._rewrites
        result = original(observer, *args, **kwargs)
        after = _outline(observer.gm)
        if self._rewrites == rewrites and list(before.items()) != list(after.items()):  # Patterns speak for themselves.
            changed = [node for node in before if node not in after] or [
                node for node in after if before.get(node) != after[node]
            ]
            for node in changed or [None]:
                self._saw("pass", observer.passname, node and site_in(node.meta.get("stack_trace")))
        return result

    def _pattern_applied(
        self, kind: PieceKind, original: Callable[..., Any], entry: Any, match: Any, graph: Any, node: Any
    ) -> Any:
        self._rewrites += 1
        self._saw(kind, pattern_name(entry), site_in(node.meta.get("stack_trace")))
        return original(entry, match, graph, node)

    def _node_lowered(self, original: Callable[..., Any], lowering: Any, node: Any) -> Any:
        if getattr(node.target, "namespace", None) in ("aten", "prims") and hasattr(node.target, "overloadpacket"):
            origin = getattr(node.meta.get("original_aten"), "overloadpacket", node.target.overloadpacket)
            kind: PieceKind = "view" if node.target.is_view else "lowering"
            self._saw(kind, str(node.target.overloadpacket), site_in(node.meta.get("stack_trace")), origin.__name__)
        return original(lowering, node)

    def _module_compiled(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        module = original(*args, **kwargs)
        self._write(Note(kernels=[name for name in dir(module) if name.startswith(_KERNEL_PREFIXES)]))
        return module


def _outline(module: Any) -> dict[Any, str]:
    return {node: f"{node.target}{node.args}{node.kwargs}" for node in module.graph.nodes}


def _settings() -> dict[str, Value]:
    found: dict[str, Value] = {"torch:matmul.allow_tf32": False}
    with contextlib.suppress(RuntimeError):  # It refuses to answer once a program has used the newer names.
        found["torch:matmul.allow_tf32"] = torch.backends.cuda.matmul.allow_tf32
    for owner in stage_hooks.CONFIGS:
        found.update(_plain(owner, stage_hooks.config(owner).get_config_copy()))
    return found


def _plain(owner: str, values: dict[str, Any]) -> dict[str, Value]:
    kinds = (bool, int, float, str, type(None))
    return {f"{owner}:{name}": value for name, value in values.items() if isinstance(value, kinds)}
