"""Searching for a kernel's best launch configuration, on the kernel alone. Candidates compile in parallel."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable

import torch

from ... import internals
from ...common import torch_settings as settings
from ...common.arguments import fingerprint
from ...levers.launches import with_launch
from ...noise_rule import NoiseRule
from ...protocol import Emit, Searched, SearchJob, Starting
from ...recorded_calls import device_of, tensors_in
from ...schema import CallEntry, LaunchConfig
from ...timing import Case, time_cases
from ...timing.device import wait_for
from ..tensors import TensorMaker, view
from .space import LaunchSpace

_ROUNDS = 4
_SAMPLES = 5


def search_launches(job: SearchJob, emit: Emit) -> None:
    """Report each kernel's best so far after every round, so that the search can be stopped at any time."""
    tensors = TensorMaker(Path(job.folder), job.dump["recipes"])
    keys, group_size = list(job.kernels), internals.start_compile_workers()
    for start in range(0, len(keys), group_size):
        searches = [_Search(job, tensors, key) for key in keys[start : start + group_size]]
        for _ in range(_ROUNDS):
            for search in searches:
                emit(Starting([search.key]))
                search.propose()
            for search in list(searches):
                emit(Starting([search.key]))
                has_moved = search.try_proposals()
                emit(search.result())
                if not has_moved:
                    searches.remove(search)


class _Search:
    def __init__(self, job: SearchJob, tensors: TensorMaker, key: str) -> None:
        dump = job.dump
        self.key = key
        self._job = job
        self._tensors = tensors
        self._calls = [(dump["calls"][call], count) for call, count in job.kernels[key].items()]
        self._device = torch.device(device_of(self._calls[0][0]))
        self._settings = dump["settings"][self._calls[0][0]["settings"]]
        self._definition = dump["kernels"][key]
        self._source = Path(job.folder, self._definition["file"]).read_bytes().decode()
        self._default = self._best = dump["configs"][key]
        self._building: dict[str, Callable[[], Any]] = {}
        self._proposals: list[LaunchConfig] = []
        self._build(self._default)

    def result(self) -> Searched:
        launch = None if self._best == self._default else self._best
        return Searched(self.key, launch, tried=len(self._building) - 1)

    def propose(self) -> None:
        is_allowed = functools.partial(internals.allows_launch_value, self._kernel(self._default))
        space, self._proposals = LaunchSpace(self._source, self._default, is_allowed), []
        for launch in [*space.near(self._best), *space.far()]:
            if fingerprint(launch) not in self._building:
                self._build(launch)
                self._proposals.append(launch)

    def try_proposals(self) -> bool:
        """Time the proposals, and return whether one of them beat the best so far."""
        settings.apply(self._settings)
        launches = [self._default, self._best, *self._proposals]
        with torch.no_grad(), torch.cuda.device(self._device if self._device.type == "cuda" else -1):
            benches = [_Bench(self._tensors, call, count) for call, count in self._calls]
            launches[2:] = [launch for launch in launches[2:] if self._agrees(launch, benches)]
            by_call = [bench.time([self._kernel(launch) for launch in launches]) for bench in benches]
        times = [[sum(state) for state in zip(*calls)] for calls in zip(*by_call)]
        place = best_place(times, self._job.gain, self._job.tie)
        self._best = launches[place]
        return place > 1

    def _agrees(self, launch: LaunchConfig, benches: list[_Bench]) -> bool:
        try:
            return all(bench.agree(self._kernel(self._default), self._kernel(launch)) for bench in benches)
        except Exception:  # Some configurations need more registers or shared memory than there is.
            wait_for(str(self._device))  # This raises, and so ends the worker, if the context is poisoned.
            return False

    def _build(self, launch: LaunchConfig) -> None:
        name = self._definition["args"][0]
        args = [name, with_launch(name, self._source, launch), *self._definition["args"][2:]]
        wait: Callable[[], Any]
        try:
            wait = functools.cache(internals.start_building("triton", args, self._definition["kwargs"]))
        except Exception as error:  # Without workers, it is compiled at once.
            wait = functools.partial(_raise, error)
        self._building[fingerprint(launch)] = wait

    def _kernel(self, launch: LaunchConfig) -> Any:
        return self._building[fingerprint(launch)]()


def best_place(times: Sequence[Sequence[float]], gain: NoiseRule, tie: NoiseRule) -> int:
    """Return the place of the configuration to keep. The first is the default, and the second the best so far.

    Each has a time for every state of the cache. It must gain clearly over them all, and lose in none.
    """
    default, incumbent = times[:2]

    def is_safe(candidate: Sequence[float]) -> bool:
        loses = any(us > default_us + tie.margin(default_us) for us, default_us in zip(candidate, default))
        return sum(candidate) < sum(default) - gain.margin(sum(default)) and not loses

    safe = [place for place, candidate in enumerate(times) if is_safe(candidate)]
    place = min(safe, key=lambda place: sum(times[place]), default=0)
    return 1 if 1 in safe and sum(times[place]) > sum(incumbent) - tie.margin(sum(incumbent)) else place


class _Bench:
    """One call's arguments, which every candidate shares."""

    def __init__(self, tensors: TensorMaker, call: CallEntry, count: int) -> None:
        self._args, self._kwargs, memory = tensors.arguments(call, "real")
        self._count = count
        self._device = torch.device(device_of(call))
        written = [tensor for tensor in tensors_in(call) if "role" in tensor]
        self._outputs = [view(memory[tensor["storage"]], tensor) for tensor in written]
        self._pristine = {
            number: (memory[number], memory[number].clone()) for number in {tensor["storage"] for tensor in written}
        }
        self._updated = {tensor["storage"] for tensor in written if tensor["role"] == "updated"}
        self._expected: list[Any] | None = None

    def agree(self, default: Any, candidate: Any) -> bool:
        if self._expected is None:
            self._expected = [result.clone() for result in self._results(default)]
        return all(map(_is_close, self._results(candidate), self._expected))

    def time(self, kernels: list[Any]) -> list[list[float]]:
        """Time each kernel with the cache warm and cold. A real step lies between, and either alone misleads."""
        filler = torch.ones(_cache_bytes(self._device) // 2, dtype=torch.float32, device=self._device)

        def evict() -> None:
            self._restore(self._updated)
            filler.sum()

        states = (lambda: self._restore(self._updated), evict)
        cases = [Case(self._run(kernel), state) for kernel in kernels for state in states]
        timings = time_cases(cases, str(self._device), samples=_SAMPLES)
        medians = [self._count * statistics.median(timing.samples_us) for timing in timings]
        return [medians[start : start + len(states)] for start in range(0, len(medians), len(states))]

    def _run(self, kernel: Any) -> Callable[[], Any]:
        return functools.partial(internals.triton_launcher(kernel, None, self._device), *self._args, **self._kwargs)

    def _results(self, kernel: Any) -> list[Any]:
        self._restore(set(self._pristine))  # Or a candidate that writes nothing would pass.
        self._run(kernel)()
        return self._outputs

    def _restore(self, storages: set[int]) -> None:
        for number in storages:
            self._pristine[number][0].copy_(self._pristine[number][1])


def _is_close(ours: Any, theirs: Any) -> bool:
    """Tell whether two results differ only as much as adding in another order explains."""
    if not ours.is_floating_point():
        return bool(torch.equal(ours, theirs))
    share = max(2 * torch.finfo(ours.dtype).eps, 1e-4)
    ours, theirs = ours.float(), theirs.float()
    finite = theirs.nan_to_num(0, 0, 0)
    typical = float(finite.abs().mean()) if finite.numel() else 0.0
    return bool(torch.allclose(ours, theirs, rtol=share, atol=share * typical, equal_nan=True))


def _raise(error: Exception) -> None:
    raise error


def _cache_bytes(device: Any) -> int:
    return int(torch.cuda.get_device_properties(device).L2_cache_size) if device.type == "cuda" else 0
