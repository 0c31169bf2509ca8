"""Doing the timings and checks that a replay job lists.

A bad index can abort the process, and a failed launch poisons its CUDA context. So it says what it is about to do,
and torchrig starts another worker for the rest when it dies.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import time
from pathlib import Path

import torch

from .. import protocol
from ..common import torch_settings as settings
from ..common.devices import device_name
from ..protocol import Emit, ReplayJob
from ..recorded_calls import device_of
from ..timing import Case, Timing, cores_are_contended, time_cases
from ..timing.device import wait_for
from ..timing.peak import copy_cases, peak_gb_per_s
from .ascend import AscendReplayer
from .replayer import Replayer
from .tensors import storage_sizes
from .undecided import undecided_calls

_BATCH_BYTES = 2 * 2**30
_GPU_BATCH_SHARE = 0.3  # Of free memory. The rest is for outputs, workspaces and copies of updated tensors.
_MAX_MORE_ROUNDS = 5  # For undecided rows.
_MAX_MORE_S = 20.0  # No further round begins after this, in one batch.


class ReplayWorker:
    def __init__(self, job: ReplayJob, emit: Emit) -> None:
        self._job = job
        self._emit = emit
        self._peaks = set(job.known_peaks)
        self._is_busy = job.known_busy
        self._calls = job.dump["calls"]
        self._checks = job.dump.get("checks", {})
        folder = Path(job.folder)
        self._replayer = AscendReplayer(folder) if job.is_ascend else Replayer(folder, job.dump)
        self._profiles = (Path(f"{job.profiles}-{number}.json.gz") for number in itertools.count(1))

    def run(self) -> None:
        self._emit(protocol.Ready(str(torch.__version__)))
        groups: dict[tuple[str, str], list[str]] = {}
        for key in self._job.keys:
            call = self._calls[self._checks[key]["steps"][0]["call"] if key in self._checks else key]
            groups.setdefault((device_of(call), call["settings"]), []).append(key)
        for (device, settings_key), keys in groups.items():
            if (problem := _missing(device)) is not None:
                for key in keys:
                    self._emit(protocol.Failed(key, problem))
                continue
            settings.apply(self._job.dump["settings"][settings_key])
            self._emit(protocol.DeviceUsed(device, device_name(device)))
            self._replay(keys, device)

    def _replay(self, keys: list[str], device: str) -> None:
        """Time the calls and run the checks of one device and one set of torch's settings."""
        with torch.no_grad(), torch.cuda.device(device) if device.startswith("cuda") else contextlib.nullcontext():
            self._measure([key for key in keys if key not in self._checks], device)
            self._check([key for key in keys if key in self._checks], device)
            if device not in self._peaks and any("kernel" in self._calls.get(key, ()) for key in keys):
                self._measure_peak(device)

    def _check(self, keys: list[str], device: str) -> None:
        for key in keys:
            self._emit(protocol.Starting([key]))
            try:
                self._emit(protocol.Checked(key, self._replayer.check(self._checks[key])))
            except Exception as error:
                self._fail(key, error, device)

    def _measure_peak(self, device: str) -> None:
        # Without the memory for it, the report gives no shares of the peak.
        with contextlib.suppress(RuntimeError, ValueError):
            cases, n_bytes = copy_cases(device)
            self._emit(protocol.Peak(device, peak_gb_per_s(time_cases(cases, device, budget_s=0.3), n_bytes)))
            self._peaks.add(device)

    def _measure(self, keys: list[str], device: str) -> None:
        for key in keys:
            if "kernel" in self._calls[key]:
                with contextlib.suppress(Exception):  # It fails again, and is reported, when its turn comes.
                    self._replayer.start_building(self._calls[key]["kernel"])
        limit = torch.cuda.mem_get_info()[0] * _GPU_BATCH_SHARE if device.startswith("cuda") else _BATCH_BYTES
        batch: dict[str, Case] = {}
        held = 0
        for key in keys:
            size = self._calls[key].get("held_bytes") or sum(storage_sizes(self._calls[key]).values())
            if batch and (held + size > limit or self._job.one_at_a_time):
                self._time(batch, device)
                batch, held = {}, 0
            self._emit(protocol.Starting([key]))
            try:
                case = self._replayer.case(self._calls[key])
                wait_for(device)
                if described := self._replayer.described(self._calls[key]):
                    self._emit(protocol.Described(key, described))
            except Exception as error:
                self._fail(key, error, device)
            else:
                batch[key], held = case, held + size
                del case
        self._time(batch, device)

    def _time(self, batch: dict[str, Case], device: str) -> None:
        if not batch:
            return
        self._check_cores(device)
        self._emit(protocol.Starting(list(batch)))
        try:
            timings = dict(zip(batch, time_cases(list(batch.values()), device, profile=next(self._profiles))))
            self._check_cores(device)
            self._sample_undecided(batch, timings, device)
        except Exception as error:
            if len(batch) > 1:
                raise  # The next worker takes them one at a time, to find the culprit.
            self._fail(next(iter(batch)), error, device)
            return
        for key, timing in timings.items():
            self._emit(
                protocol.Timed(
                    key, timing.samples_us, timing.launches, timing.host_us, timing.interrupted, timing.method
                )
            )

    def _sample_undecided(self, batch: dict[str, Case], timings: dict[str, Timing], device: str) -> None:
        """Add samples to both sides of the rows that are undecided. On a busy CPU, more would be no better."""
        deadline = time.monotonic() + _MAX_MORE_S
        samples = {key: timing.samples_us for key, timing in timings.items()}
        for _ in range(_MAX_MORE_ROUNDS):
            keys = sorted(undecided_calls(self._job.dump, samples, self._job.rule))
            if not keys or (device == "cpu" and self._is_busy) or time.monotonic() > deadline:
                return
            more = time_cases([batch[key] for key in keys], device, budget_s=_MAX_MORE_S / _MAX_MORE_ROUNDS)
            for key, timing in zip(keys, more):
                if timing.method == timings[key].method:
                    samples[key] += timing.samples_us
                    timings[key].interrupted += timing.interrupted
            self._check_cores(device)

    def _check_cores(self, device: str) -> None:
        if device == "cpu" and not self._is_busy and cores_are_contended():
            self._is_busy = True
            self._emit(protocol.Busy(has_threads=torch.get_num_threads() > 1))

    def _fail(self, key: str, error: Exception, device: str) -> None:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
        compiler_errors = [line[line.index("error:") :] for line in lines[1:] if "error:" in line]
        self._emit(protocol.Failed(key, ": ".join([lines[0], *compiler_errors[:1]])[:400]))
        wait_for(device)  # This raises, and so ends the worker, if the context is poisoned.


def _missing(device: str) -> str | None:
    """Return why calls on this device cannot be replayed here, or None if they can."""
    if device == "cpu":
        return None
    if device.startswith("npu"):
        try:
            importlib.import_module("torch_npu")
            return None if torch.npu.is_available() else "it needs an Ascend NPU, and torch_npu finds none here"
        except Exception as error:
            return f"it needs an Ascend NPU, and torch_npu cannot be imported here ({error})"
    if not device.startswith("cuda:"):
        return f"there is no timer for the device {device}"
    if torch.device(device).index >= torch.cuda.device_count():
        return f"it was captured on {device}, and torch {torch.__version__} sees no such device here"
    return None
