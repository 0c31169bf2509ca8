"""Getting a time, or a reason for none, for every call in a dump. Workers in the target interpreter do the timing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..._interpreter import Interpreter
from ..._measure.noise import ROW_VERDICT
from ..._measure.samples import Measured, Unmeasured
from ..._measure.worker import Ended, Workers
from ..._target import protocol
from ..._target.protocol import CallForm, CheckResult, Event, ReplayJob
from ..._target.recorded_calls import device_of, is_collective, tensors_in
from ..._target.schema import CallEntry, DumpIndex, RecipeEntry
from ...errors import InputError
from .._dump.format import AscendDump, Dump

# Takes the steps done, and the steps in all.
Progress = Callable[[int, int], None]


@dataclass
class Measurements:
    results: dict[str, Measured | Unmeasured] = field(default_factory=dict)  # By call.
    checks: dict[str, CheckResult] = field(default_factory=dict)  # One that could not run has its reason in `results`.
    described: dict[str, CallForm] = field(default_factory=dict)  # By call.
    peaks: dict[str, float] = field(default_factory=dict)  # GB/s, by device.
    devices: dict[str, str] = field(default_factory=dict)
    torch: str | None = None
    busy: bool = False  # Other programs were using the CPU.

    def timers(self, calls: dict[str, CallEntry]) -> dict[str, str]:
        """Return each device's way of timing. It is `events` if any call needed those."""
        found: dict[str, str] = {}
        for key, result in self.results.items():
            if isinstance(result, Measured) and result.method:
                device = device_of(calls[key])
                found[device] = "events" if found.get(device) == "events" else result.method
        return found

    def has(self, key: str) -> bool:
        return key in self.results or key in self.checks

    def take(self, event: Event) -> None:
        """Note what a worker reports."""
        match event:
            case protocol.Ready():
                self.torch = event.torch
            case protocol.Busy():
                self.busy = True
            case protocol.DeviceUsed():
                self.devices[event.device] = event.name
            case protocol.Timed():
                self.results[event.key] = Measured(
                    tuple(event.samples_us), event.launches, event.host_us, event.interrupted, event.method
                )
            case protocol.Checked():
                self.checks[event.key] = event.result
            case protocol.Described():
                self.described[event.key] = event.form
            case protocol.Peak():
                self.peaks[event.device] = event.gb_per_s
            case protocol.Failed():
                self.results[event.key] = Unmeasured(f"replay failed: {event.reason}")


def measure(
    dump: Dump, damaged: dict[str, str], interpreter: Interpreter, profiles: Path, progress: Progress, timeout_s: int
) -> Measurements:
    """Time every call that the report needs, and run the checks. A call that kills its worker costs only itself."""
    measurements = Measurements()
    keys = _needed_calls(dump.index)
    for key in keys:
        if (refusal := _refusal(dump.index, dump.index["calls"][key], damaged)) is not None:
            measurements.results[key] = refusal
    keys += dump.index.get("checks", {})
    jobs, workers = _Jobs(dump, keys, profiles, measurements), Workers(interpreter)
    prepared: set[str] = set()
    while jobs.waiting():
        with contextlib.closing(workers.run(jobs.next, silence_s=timeout_s)) as events:
            for event in events:
                if isinstance(event, Ended):
                    jobs.blame(event, interpreter)
                    continue
                if isinstance(event, protocol.Starting):
                    jobs.suspects = event.keys
                measurements.take(event)
                prepared.update(jobs.suspects, measurements.results)
                progress(len(prepared) + len(measurements.results) + len(measurements.checks), 2 * len(keys))
    return measurements


class _Jobs:
    """Gives each worker what the earlier ones left undone."""

    def __init__(self, dump: Dump, keys: list[str], profiles: Path, measurements: Measurements) -> None:
        self.suspects: list[str] = []  # To blame, if the worker died now.
        self._dump = dump
        self._keys = keys
        self._profiles = profiles
        self._measurements = measurements
        self._given: list[str] = []  # To the latest worker.
        self._count = 0
        self._one_at_a_time = False

    def waiting(self) -> list[str]:
        """Return the keys with no result. What failed once is not run again, for its values or its operations."""
        index, results = self._dump.index, self._measurements.results
        for key in self._keys:
            call = index["calls"].get(key)
            needs = [call.get("of", "")] if call else [step["call"] for step in index["checks"][key]["steps"]]
            failures = [result for result in map(results.get, needs) if isinstance(result, Unmeasured)]
            if failures and not self._measurements.has(key):
                results[key] = failures[0]
        return [key for key in self._keys if not self._measurements.has(key)]

    def next(self) -> ReplayJob:
        self._count += 1
        self._given, self.suspects = self.waiting(), []
        return ReplayJob(
            folder=os.path.abspath(self._dump.folder),
            dump=self._dump.index,
            is_ascend=isinstance(self._dump, AscendDump),
            keys=self._given,
            profiles=os.path.abspath(self._profiles / f"profile-{self._count}"),
            known_peaks=list(self._measurements.peaks),
            one_at_a_time=self._one_at_a_time,
            known_busy=self._measurements.busy,
            rule=ROW_VERDICT,
        )

    def blame(self, ended: Ended, interpreter: Interpreter) -> None:
        """Give up on the call that a worker died in. If it died in a batch, the next takes calls one at a time."""
        measurements = self._measurements
        if measurements.torch is None and isinstance(self._dump, AscendDump):  # Its rows are worth having even so.
            self._give_up(self._given, f"{interpreter.executable} cannot run it: it {ended}")
            return
        if measurements.torch is None:
            raise InputError(f"{interpreter.executable} cannot replay the dump: it {ended}. Name another with --python")
        unfinished = [key for key in self.suspects if not measurements.has(key)]
        if len(unfinished) > 1:
            self._one_at_a_time = True
            return
        if not unfinished and not any(map(measurements.has, self._given)):
            unfinished = self._given  # It got nowhere, and another worker would do no better.
        self._give_up(unfinished, f"the replay process {ended}")

    def _give_up(self, keys: list[str], reason: str) -> None:
        self._measurements.results.update(dict.fromkeys(keys, Unmeasured(reason)))


def _needed_calls(index: DumpIndex) -> list[str]:
    """List the calls to time. A kernel comes just before the operations that it replaced, to be timed with them."""
    keys: list[str] = []
    passes = [entry for entry in index["passes"].values() if entry["calls"]]
    for entry in passes:
        ops = index["runs"][entry["run"]]["ops"]
        for launch in entry["launches"]:
            keys += [launch["call"], *(ops[number]["call"] for number in launch["ops"])]
    for entry in passes:
        run = index["runs"][entry["run"]]
        keys += [op["call"] for op in run["ops"].values() if op["phase"] == entry["phase"]]
        keys += run.get("fills", ())
    for call_group in index.get("wholes", {}).values():
        if not call_group["compiled"]:
            keys += call_group["work"]
    return list(dict.fromkeys(keys))


def _refusal(index: DumpIndex, call: CallEntry, damaged: dict[str, str]) -> Unmeasured | None:
    if is_collective(call):
        return Unmeasured("collective operations are never replayed")
    if "problem" in call:
        return Unmeasured(call["problem"])
    for name in _files_of(index, call):
        if name in damaged:
            return Unmeasured(f"the dump is damaged: {name} {damaged[name]}")
    return None


def _files_of(index: DumpIndex, call: CallEntry) -> Iterator[str]:
    if "kernel" in call:
        yield index["kernels"][call["kernel"]].get("file", "")
    yield from _value_files(index, call, set())


def _value_files(index: DumpIndex, call: CallEntry | RecipeEntry, seen: set[str]) -> Iterator[str]:
    for tensor in tensors_in(call):
        yield tensor.get("values", "")
        if "recipe" in tensor and tensor["recipe"] not in seen:
            seen.add(tensor["recipe"])
            yield from _value_files(index, index["recipes"][tensor["recipe"]], seen)
