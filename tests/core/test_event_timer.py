"""The timer's way out when the profiler sees no kernels, on a simulated stream and on a real one."""

import statistics
from types import SimpleNamespace

import pytest
import torch

from torchrig._target.timing import Case, TimingError, device, time_cases

GAP_US, LAUNCH_US, CYCLES_PER_US = 0.8, 30, 2000


class Stream:
    """Runs what the host queues, in order. The host needs longer to launch a small kernel than the kernel takes."""

    def __init__(self):
        self.host_us = self.free_at_us = 0.0

    def launch(self, us):
        self.host_us += LAUNCH_US
        self.free_at_us = max(self.free_at_us, self.host_us) + GAP_US + us
        return self.free_at_us

    def synchronize(self):
        self.host_us = max(self.host_us, self.free_at_us)

    def event(self, enable_timing):
        event = SimpleNamespace(synchronize=self.synchronize)
        event.record = lambda: setattr(event, "at_us", self.launch(1.5))
        event.query = lambda: event.at_us <= self.host_us
        event.elapsed_time = lambda end: (end.at_us - event.at_us) / 1e3
        return event


def no_cupti(run):
    raise AssertionError("Legacy CUDA profiling requires use_cpu=True")


def empty_trace(run):
    return b'{"traceEvents": []}'


@pytest.fixture(params=[no_cupti, empty_trace])
def broken_profiler(request, monkeypatch):
    monkeypatch.setattr(device, "cuda_trace", request.param)
    device._profiler_sees_kernels.cache_clear()
    yield
    device._profiler_sees_kernels.cache_clear()


@pytest.fixture
def stream(monkeypatch, broken_profiler):
    stream = Stream()
    monkeypatch.setattr(torch.cuda, "Event", stream.event)
    monkeypatch.setattr(torch.cuda, "synchronize", stream.synchronize)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: stream.launch(cycles / CYCLES_PER_US))
    monkeypatch.setattr(device, "_marker", lambda _: lambda: stream.launch(1.0))
    return stream


def test_events_give_the_kernels_time_and_not_the_hosts(stream):
    cases = [Case(lambda us=us: stream.launch(us)) for us in (2, 25, 4000)]
    cases += [Case(lambda: stream.launch(10), restore=lambda: stream.launch(50)), Case(lambda: None)]
    timings = time_cases(cases, "cuda:0")
    assert [statistics.median(timing.samples_us) for timing in timings] == pytest.approx([2, 25, 4000, 10, 0])
    assert {(timing.method, timing.launches) for timing in timings} == {("events", None)}


def test_a_restore_that_is_slower_after_the_call_than_after_itself_is_not_counted(stream):
    in_cache = []

    def run():
        in_cache.clear()
        stream.launch(36)

    def restore():
        stream.launch(4 if in_cache else 9)
        in_cache.append("its buffers")

    (timing,) = time_cases([Case(run, restore)], "cuda:0")
    assert statistics.median(timing.samples_us) == pytest.approx(36)


def test_a_call_that_waits_for_the_gpu_gets_no_time(stream):
    with pytest.raises(TimingError, match="makes the host wait"):
        time_cases([Case(lambda: (stream.launch(5), stream.synchronize()))], "cuda:0")


@pytest.mark.gpu
def test_events_time_real_kernels(broken_profiler):
    small, large = (torch.randn(2**power, device="cuda") for power in (10, 27))
    timings = time_cases([Case(lambda: small.view(-1)), Case(small.sin), Case(large.sin)], "cuda:0")
    view, short, long = (statistics.median(timing.samples_us) for timing in timings)
    assert view == 0 < short < long
    assert {timing.method for timing in timings} == {"events"}
    with pytest.raises(TimingError, match="makes the host wait"):
        time_cases([Case(small.nonzero)], "cuda:0")
