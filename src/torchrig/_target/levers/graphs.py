"""CUDA graphs that never overwrite a tensor that the program still has.

A graph writes its results to the same memory every time. Inductor's own replay overwrites them, or raises an error,
when a program keeps an output or accumulates gradients. Here, results that were seen to outlive the next call are
handed out as copies, and the others are checked to be gone before each replay.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
import types
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Callable

import torch

from .compiling import set_config, use_backend
from .machine import warn

_MAX_SHAPES = 8  # That are recorded of one function. Each holds memory of its own.
_MAX_VARIANTS = 1024  # Of shapes and addresses that are remembered of one function.
_variants: weakref.WeakSet[_Variant] = weakref.WeakSet()  # Those that have a recording.
_graph_addresses: set[int] = set()  # Of the tensors that forward recordings hand out.
_lent_addresses: set[int] = set()  # Of the results of all recordings, which the next graph reads where they are.
_deleted_weights: list[Any] = []  # That a recording reads. Its memory would be held for a model that is gone.
_replays = threading.local()


@contextlib.contextmanager
def capturing(device: Any) -> Iterator[Any]:
    """Record the block's kernels, without running them, into the graph that this yields."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()  # The graph's pool cannot use what the warm-up left in the cache.
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.cuda.device(device))
        stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
        torch._C._cuda_clearCublasWorkspaces()  # So that the graph has its own, which lasts as long as it does.
        stack.callback(torch._C._cuda_clearCublasWorkspaces)
        with torch.inference_mode(False):  # All graphs share the generator's state, which this allocates.
            graph.capture_begin(capture_error_mode="thread_local")
        stack.callback(graph.capture_end)
        yield graph
    torch.cuda.synchronize(device)


def graph_stream(device: Any) -> int | None:
    """Return the stream that a replay would run on, or None if there can be none now."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return None
    return int(torch._C._cuda_getCurrentRawStream(device.index))


def reserved_and_total_bytes(device: Any) -> tuple[int, int]:
    return torch.cuda.memory_reserved(device), torch.cuda.get_device_properties(device).total_memory


def _compact(tensor: Any) -> Any:
    """An expanded tensor cannot be copied to, but what it was expanded from can."""
    if 0 not in (strides := tensor.stride()):
        return tensor
    return tensor.as_strided([size if step else min(size, 1) for size, step in zip(tensor.shape, strides)], strides)


def _memory_of(value: Any) -> int | None:
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


def _addresses_among(known: Collection[int], inputs: list[Any], indices: Iterable[int]) -> dict[int, int]:
    """Return the inputs that are at a known address, or are views of what is, as attention's keys and values can be."""
    return {
        i: address
        for i in indices
        if (address := inputs[i].data_ptr()) in known or inputs[i].untyped_storage().data_ptr() in known
    }


def _on_usual_device(value: Any) -> Any:
    is_number = isinstance(value, torch.Tensor) and not value.dim()
    device = getattr(value.untyped_storage(), "usual_device", None) if is_number else None
    return value.to(device) if device else value


class _Recording:
    """One graph. Inputs that are not `in_place` are copied in, and the outputs that are `kept` are copied out."""

    def __init__(self, run: Any, inputs: list[Any], in_place: Collection[int], kept: set[int], device: Any) -> None:
        own = list(inputs)
        copied = [i for i, value in enumerate(inputs) if isinstance(value, torch.Tensor) and i not in in_place]
        for i in copied:
            own[i] = inputs[i].new_empty_strided(inputs[i].shape, inputs[i].stride())
            _compact(own[i]).copy_(_compact(inputs[i]).detach())
        with capturing(device) as self.graph:
            before = reserved_and_total_bytes(device)[0]
            self._outputs = outputs = list(run(list(own)))
            self.n_bytes = reserved_and_total_bytes(device)[0] - before
        self.n_bytes += sum(own[i].untyped_storage().nbytes() for i in copied)
        self.fixed_addresses = {inputs[i].data_ptr() for i in in_place}
        weights = (inputs[i].untyped_storage() for i in in_place if isinstance(inputs[i], torch.nn.Parameter))
        self._watched = [weakref.ref(weight, _deleted_weights.append) for weight in weights]
        self._copied_in = [(i, _compact(own[i]).detach()) for i in copied]
        self._passed_on: list[tuple[int, int, Any]] = []  # Outputs that are inputs, or views of them.
        given = {_memory_of(inputs[i]): i for i in in_place}
        same = {id(inputs[i]): i for i in in_place}
        sharing: dict[int, list[int]] = {}
        for index, output in enumerate(outputs):
            if (memory := _memory_of(output)) in given:
                source = same.get(id(output), given[memory])
                offset = output.storage_offset() - inputs[source].storage_offset()
                view = None if id(output) in same else (output.shape, output.stride(), offset)
                if output.dtype != inputs[source].dtype:
                    raise RuntimeError("an output is a view of an input as another type")
                self._passed_on.append((index, source, view))
                outputs[index] = None
            elif memory is not None:
                sharing.setdefault(memory, []).append(index)
                outputs[index] = output.detach()  # A view would also keep its base, as one more user.
        groups = [(outputs[indices[0]].untyped_storage(), indices) for indices in sharing.values()]
        self._copied_out = [group for group in groups if not kept.isdisjoint(group[1])]
        self._lent = [group for group in groups if kept.isdisjoint(group[1])]
        self._lent_alone = [indices[0] for _, indices in self._lent if len(indices) == 1]
        self._lent_together = [index for _, indices in self._lent if len(indices) > 1 for index in indices]
        self._lent_memory = [storage._cdata for storage, _ in self._lent]
        self.lent_addresses = {outputs[index].data_ptr() for index in self._lent_alone + self._lent_together}
        held = [x for x in [*outputs, *(buffer for _, buffer in self._copied_in)] if isinstance(x, torch.Tensor)]
        users = collections.Counter(map(_memory_of, held))
        self._own_users = [users[memory] + 1 for memory in self._lent_memory]  # The storage's object is one more.

    def outputs_in_use(self) -> list[int]:
        users = list(map(torch._C._storage_Use_Count, self._lent_memory))
        if users == self._own_users:
            return []
        return [i for (_, indices), now, own in zip(self._lent, users, self._own_users) if now > own for i in indices]

    def replay(self, inputs: list[Any]) -> list[Any]:
        for index, buffer in self._copied_in:
            buffer.copy_(_compact(inputs[index]).detach())
        self.graph.replay()
        own, outputs = self._outputs, list(self._outputs)
        for index in self._lent_alone:
            outputs[index] = own[index].data  # In half the time of `detach`, and a model has hundreds.
        # Outputs that share memory must share a version counter, or autograd would miss a change to one that it needs.
        for index in self._lent_together:
            outputs[index] = own[index].detach()
        for storage, indices in self._copied_out:
            copy, empty = storage.clone(), own[indices[0]].new_empty(0)
            for i in indices:
                alias = empty.view(own[i].dtype).detach()
                outputs[i] = alias.set_(copy, own[i].storage_offset(), own[i].shape, own[i].stride())
        for index, source, view in self._passed_on:
            given = inputs[source]
            outputs[index] = given.as_strided(*view[:2], given.storage_offset() + view[2]).detach() if view else given
        inputs.clear()
        return outputs


class _Variant:
    """What is known of a function's calls with one set of sizes and addresses."""

    def __init__(self) -> None:
        self.recording: _Recording | None = None
        self.borrowed: dict[int, int] = {}  # The address of each input that it reads in another graph's memory.
        self.last_outputs: list[tuple[int, Any]] | None = None  # Weakly, of the last call that was not replayed.


def drop_recordings() -> None:
    """What the program holds of their memory stays valid. Each is recorded again when it is next needed."""
    for variant in list(_variants):
        variant.recording = None
    _variants.clear()
    _graph_addresses.clear()
    _lent_addresses.clear()
    _deleted_weights.clear()


class Replayer:
    """Runs a function once as it is, and from then on as a graph. It takes a list of inputs, and may empty it."""

    def __init__(self, run: Any, static: Collection[int], mutated: Collection[int], is_backward: bool) -> None:
        self._run, self._is_backward, self._boxed_call = run, is_backward, True
        # A backward pass calls all that was saved for it static. That holds only for what a recording made.
        self._static = sorted({*mutated, *(() if is_backward else static)})
        self._variants: dict[Any, _Variant] = {}
        self._kept: set[int] = set()  # The outputs that have been seen to outlive the next call.
        self._moving: set[int] = set()  # The inputs that came from another graph, but not every time.
        self._failures: dict[tuple[int, ...], int] = {}  # For each set of sizes that was ever recorded.
        self._tensors: list[int] | None = None
        # Attention keeps its dropout's seed on the CPU, but on the GPU when it is recorded. A backward pass that is
        # not recorded reads the seed as the CPU's memory, wherever it is.
        self._usual_devices: dict[int, Any] = {}

    def _look_at(self, inputs: list[Any]) -> list[int]:
        tensors = [i for i, value in enumerate(inputs) if isinstance(value, torch.Tensor)]
        self._sizes = [i for i, value in enumerate(inputs) if isinstance(value, int)]
        self._static = [i for i in self._static if i in tensors]
        is_plain = tensors and len(tensors) + len(self._sizes) == len(inputs)
        self._device = max((inputs[i] for i in tensors), key=lambda x: x.is_cuda).device if is_plain else None
        return tensors

    def __call__(self, inputs: list[Any]) -> Any:
        if self._tensors is None:
            self._tensors = self._look_at(inputs)
        recording = self._replay_for(inputs)
        if (replays := getattr(_replays, "seen", None)) is not None:
            replays.append(recording if isinstance(recording, _Recording) else None)
        if isinstance(recording, _Recording):
            outputs = recording.replay(inputs)
            for index, device in self._usual_devices.items():
                outputs[index].untyped_storage().usual_device = device
            return outputs
        if self._is_backward:
            inputs[:] = map(_on_usual_device, inputs)
        return self._run(inputs) if recording is None else self._warm_up(recording, inputs)

    def _replay_for(self, inputs: list[Any]) -> _Recording | _Variant | None:
        """Return the recording to replay, or the variant to warm up, or None to run the function as it is."""
        stream = self._device and graph_stream(self._device)
        if stream is None or (self._is_backward and not _variants):
            return None
        in_place = {i: inputs[i].data_ptr() for i in self._static}
        if self._is_backward:
            in_place.update(_addresses_among(_graph_addresses, inputs, self._tensors or ()))
        sizes = tuple([inputs[i] for i in self._sizes])
        key = (
            sizes,
            tuple(in_place),
            tuple(in_place.values()),
            stream,
            threading.get_ident(),
            torch.is_inference_mode_enabled(),
        )
        if (variant := self._variants.get(key)) is None:
            # Only at new addresses: a program that offloads its weights deletes them in every step.
            if _deleted_weights and not self._is_backward:
                drop_recordings()
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants = {key: known for key, known in self._variants.items() if known.recording}
            return self._variants.setdefault(key, _Variant())
        if variant.recording is not None:
            in_use = variant.recording.outputs_in_use()
            moved = [i for i, address in variant.borrowed.items() if inputs[i].data_ptr() != address]
            if not in_use and not moved:
                return variant.recording
            self._kept.update(in_use)
            self._moving.update(() if in_use else moved)  # What kept these results may have moved the inputs, once.
            variant.recording = None
            if not self._is_backward:  # Backward passes were recorded for this one's addresses.
                drop_recordings()
        if any(inputs[i].device != self._device for i in self._tensors or ()):  # As attention's seed may be.
            return None
        is_one_too_many = sizes not in self._failures and len(self._failures) >= _MAX_SHAPES
        if is_one_too_many or self._failures.setdefault(sizes, 0) > 1:
            return None
        self._kept.update(index for index, memory in variant.last_outputs or () if not memory.expired())
        variant.last_outputs = None
        return self._record(variant, sizes, inputs, set(in_place))

    def _warm_up(self, variant: _Variant, inputs: list[Any]) -> Any:
        from torch.multiprocessing.reductions import StorageWeakRef

        # Weak references also keep a freed input's identity from being given to an output.
        given = {StorageWeakRef(value.untyped_storage()) for value in inputs if isinstance(value, torch.Tensor)}
        outputs = self._run(inputs)
        made = [(i, StorageWeakRef(x.untyped_storage())) for i, x in enumerate(outputs) if isinstance(x, torch.Tensor)]
        variant.last_outputs = [(index, memory) for index, memory in made if memory not in given]
        self._usual_devices = {i: outputs[i].device for i, _ in made if outputs[i].device != self._device}
        return outputs

    def _record(self, variant: _Variant, sizes: Any, inputs: list[Any], in_place: set[int]) -> _Recording | None:
        variant.borrowed = _addresses_among(_lent_addresses, inputs, {*(self._tensors or ())} - in_place - self._moving)
        try:
            recording = _Recording(self._run, inputs, {*in_place, *variant.borrowed}, self._kept, self._device)
        except RuntimeError as error:  # Nothing has run yet.
            self._failures[sizes] += 1
            warn(f"a function runs without a CUDA graph: {str(error).splitlines()[0]}")
            return None
        reserved, total = reserved_and_total_bytes(self._device)
        held = recording.n_bytes + sum(known.recording.n_bytes for known in _variants if known.recording)
        if held > total - reserved:  # A short batch, or an evaluation pass, needs as much again outside the graphs.
            self._failures[sizes] += 1
            drop_recordings()
            if self._failures[sizes] > 1:
                warn("a function runs without a CUDA graph, which would leave too little memory for other shapes")
            return recording
        variant.recording = recording
        _variants.add(variant)
        _lent_addresses.update(recording.lent_addresses)
        if not self._is_backward:
            _graph_addresses.update(recording.lent_addresses, recording.fixed_addresses)
        return recording


def replays_of(function: Callable[[], object]) -> list[Any]:
    """Call a function. Return the recording, or None, for each compiled graph in it that could have had one."""
    seen: list[Any] = []
    _replays.seen = seen
    try:
        function()
    finally:
        _replays.seen = None
    return seen


@functools.cache
def replace_inductors_replay() -> None:
    """Inductor still decides which graphs, or parts of them, can be recorded."""
    from torch._inductor import compile_fx, cudagraph_trees, output_code

    def replayed(run: Any, static_input_idxs: Sequence[int] = (), **facts: Any) -> Any:
        return Replayer(run, static_input_idxs, facts.get("mutated_input_idxs", ()), facts["is_backward"])

    align, manager = output_code.maybe_realign_inputs, cudagraph_trees.get_manager
    no_manager: Any = types.SimpleNamespace(set_to_running_backward=lambda: None)
    compile_fx.cudagraphify = replayed
    # Its own replay would have aligned the inputs, and would have to be told of a backward pass that has no graph.
    output_code.maybe_realign_inputs = lambda _, *args: align(False, *args)
    cudagraph_trees.get_manager = lambda *args, **kwargs: manager(*args, **kwargs) or no_manager


def graphs_of_eager_kernels(module: Any, example_inputs: Any) -> Any:
    """A backend for `torch.compile` that generates no code."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.cudagraphs import find_input_mutations
    from torch._inductor.utils import get_first_incompatible_cudagraph_node

    def build(is_backward: bool, graph: Any, _: Any) -> Any:
        def run(inputs: list[Any]) -> Any:
            return graph(*inputs)

        values = torch.utils._pytree.tree_leaves([node.meta.get("val") for node in graph.graph.nodes])
        devices = {value.device for value in values if isinstance(value, torch.Tensor)}
        if len(devices - {torch.device("meta")}) != 1 or get_first_incompatible_cudagraph_node(graph):
            run._boxed_call = True  # type: ignore[attr-defined]
            return run
        facts = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
        static = facts.static_input_indices if facts else ()
        return Replayer(run, static, find_input_mutations(graph.graph), is_backward)

    forward, backward = functools.partial(build, False), functools.partial(build, True)
    backend = aot_autograd(fw_compiler=forward, bw_compiler=backward, keep_inference_input_mutations=True)
    return backend(module, example_inputs)


def use_cuda_graphs(triton: bool) -> None:
    if triton:
        replace_inductors_replay()
        set_config("triton.cudagraphs", True, "inductor")
    else:
        use_backend(graphs_of_eager_kernels)
