"""The GPU's side of a profile, on recordings of an H100 and on made-up traces that have the shape of kineto's."""

import gzip
import json
from pathlib import Path

import msgspec
import pytest

from torchrig._measure.steps import ProcessSteps, TimedProgram
from torchrig._target.steps.record import Callee, LineSamples, Site, Step, StepRecord
from torchrig.profile._summary import profile_of

FILE = "train.py"
MODEL, OPTIMIZER, ITEM, GENERATE = 10, 12, 13, 14
PERIOD_MS, OBSERVED = 1000, 2
FOREACH = "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<at::native::BinaryOpScalarFunctor<float>>"
FUSED = "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<at::native::FusedAdamMathFunctor<float, 4>>"
UPLOAD, DOWNLOAD = "Memcpy HtoD (Pageable -> Device)", "Memcpy DtoH (Device -> Pageable)"


class Trace:
    """One observed step, in milliseconds. The host queues work, and the GPU runs it in order, as soon as it can."""

    def __init__(self):
        self.spans, self.host, self.gpu, self.marks = [], 0.0, 0.0, []

    def part(self, name):
        self.marks.append((name, self.host))
        return self

    def call(self, name, ms, cat="cuda_runtime"):
        self.key = len(self.spans)
        self.spans.append((cat, name, self.host, ms, self.key))
        self.host += ms
        return self

    def work(self, cat, name, ms):
        start = max(self.gpu, self.host)
        self.spans.append((cat, name, start, ms, self.key))
        self.gpu = start + ms
        return self

    def kernels(self, count, ms, name="gemm"):
        for _ in range(count):
            self.call("cuLaunchKernel", 0.01, "cuda_driver").work("kernel", name, ms / count)
        return self

    def graph(self, count, ms):
        self.call("cudaGraphLaunch", 0.05)
        for _ in range(count):
            self.work("kernel", "gemm", ms / count)
        return self

    def copy(self, name, ms):
        start = max(self.gpu, self.host)
        self.call("cudaMemcpyAsync", start + ms - self.host)
        self.spans.append(("gpu_memcpy", name, start, ms, self.key))
        return self.call("cudaStreamSynchronize", 0.005)

    def python(self, ms):
        self.host += ms
        return self

    def text(self):
        ends = [start for _, start in self.marks[1:]] + [self.host]
        marks = [
            (cat, f"torchrig: {name}", start, end - start, -1)
            for (name, start), end in zip(self.marks, ends, strict=True)
            for cat in ("user_annotation", "gpu_user_annotation")
        ]
        events = [
            {"cat": cat, "name": name, "ts": (step * PERIOD_MS + start) * 1e3, "dur": ms * 1e3}
            | {"args": {"correlation": key * OBSERVED + step} if key >= 0 else {}}
            for step in range(OBSERVED)
            for cat, name, start, ms, key in self.spans + marks
        ]
        return json.dumps({"traceEvents": [{"ph": "M", "name": "process_name", "args": {"name": "python"}}, *events]})


@pytest.fixture
def profiled(tmp_path):
    def profile(parts, trace=None, *, lines=(), optimizer="AdamW", generates=False, **fields):
        parts_us = {part: ms * 1e3 for part, ms in parts.items()}
        callees = [Callee("forward", "Net", Site(FILE, MODEL), calls=50)]
        callees += [Callee("optimizer", optimizer, Site(FILE, OPTIMIZER), calls=50)] * ("optimizer" in parts)
        callees += [Callee("generate", "generate", Site(FILE, GENERATE), calls=50)] * generates
        record = StepRecord(
            pid=1,
            torch="",
            anchor=callees[-1],
            callees=callees,
            steps=[Step("plain", sum(parts_us.values()), parts_us)] * 50 + [Step("observed", 1e6)] * OBSERVED,
            step_count=50,
            stopped=True,
            lines=[LineSamples(Site(FILE, line), *rest) for line, *rest in lines],
            **{"device": "H100", **fields},
        )
        path = tmp_path / "trace.json"
        path.write_text(
            trace if isinstance(trace, str) else (trace or Trace().part("forward")).text(), encoding="utf-8"
        )
        return profile_of(TimedProgram(0, [ProcessSteps(record=record, trace=path)]))

    return profile


def forward(count, ms):
    return Trace().part("forward").kernels(count, ms)


def found(profile):
    return [(finding.id, finding.line) for finding in profile.findings]


def test_streams_that_overlap_count_once(profiled):
    trace = forward(1, 4)
    trace.gpu = 2.01
    assert profiled({"forward": 7}, trace.kernels(1, 4)).device_busy_ms == pytest.approx(6)


def test_copies_come_out_of_other_and_the_parts_still_sum(profiled):
    trace = Trace().part("other").copy(UPLOAD, 2).copy("Memcpy DtoD (Device -> Device)", 0.5).part("forward")
    profile = profiled({"input": 1, "forward": 8, "other": 3}, trace.kernels(10, 8))
    assert [part.name for part in profile.parts] == ["input", "copies", "forward", "other"]
    assert [part.ms for part in profile.parts] == pytest.approx([1, 2, 8, 1])


def test_a_copy_that_runs_beside_kernels_takes_no_time(profiled):
    trace = forward(1, 8).part("other")
    trace.gpu = 0
    trace.call("cudaMemcpyAsync", 0.01).work("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 2)
    parts = {part.name: part.ms for part in profiled({"forward": 8, "other": 1}, trace).parts}
    assert parts.get("copies", 0) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "trace",
    [
        Trace().part("forward").python(5),
        forward(5, 1).call("cudaLaunchKernel", 0.01).call("cudaLaunchKernelExC", 0.01),
        forward(50, 1).call("cudaGraphLaunch", 0.01),
        '{"traceEvents": [',
    ],
    ids=["no work", "kernels dropped", "a graph's kernels dropped", "cut short"],
)
def test_work_that_was_not_recorded_is_unknown(profiled, trace):
    profile = profiled({"forward": 10}, trace)
    assert (profile.device_busy_ms, profile.findings) == (None, [])
    assert "profiler" in profile.warnings[-1]


# Measured on an H100: the compiled step, the GPU's busy time in it, and the step with CUDA graphs.
@pytest.mark.parametrize(
    ("step_ms", "busy_ms", "fixed_ms"),
    [(4.1, 0.8, 1.13), (2.7, 0.87, 1.11), (15.5, 11.6, 11.9), (20.1, 10.1, 12.5), (22.5, 10, 11), (26, 13.1, 13.2)],
)
def test_host_bound_predicts_what_cuda_graphs_gained_and_then_is_silent(profiled, step_ms, busy_ms, fixed_ms):
    profile = profiled({"forward": step_ms}, forward(200, busy_ms))
    assert found(profile) == [("host-bound", MODEL)]
    assert 0.5 <= (step_ms - fixed_ms) / profile.findings[0].ms_per_step <= 2
    assert found(profiled({"forward": fixed_ms}, Trace().part("forward").graph(20, busy_ms))) == []


def test_generate_is_told_of_its_static_cache(profiled):
    (finding,) = profiled({"forward": 180, "other": 18}, forward(2500, 12.7), generates=True).findings
    assert finding.line == GENERATE and "static cache" in finding.fix.text


def test_host_work_in_a_model_is_not_blamed_on_its_launches(profiled):
    (finding,) = profiled({"forward": 50}, forward(10, 2), lines=[(3, "forward", 40), (4, "forward", 2)]).findings
    assert finding.line == 3 and "reduce-overhead" not in finding.fix.text


@pytest.mark.parametrize(
    ("parts", "trace"),
    [
        ({"forward": 8.8}, forward(40, 8.6)),
        ({"forward": 8.9, "other": 0.1}, forward(40, 8.6).part("other").copy(DOWNLOAD, 0.002)),
        ({"forward": 0.2}, forward(5, 0.02)),
        ({"input": 20, "forward": 10}, forward(200, 2)),
    ],
    ids=["busy", "a synchronisation that costs nothing", "too short to gain", "waiting for input"],
)
def test_a_gpu_that_the_host_does_not_hold_up_has_no_finding(profiled, parts, trace):
    assert found(profiled(parts, trace)) == []


@pytest.mark.parametrize(("copy", "advice"), [(DOWNLOAD, "Keep the value"), (UPLOAD, "non_blocking")])
def test_a_costly_synchronisation_is_found_at_the_line_that_waits(profiled, copy, advice):
    trace = forward(10, 4).part("other").copy(copy, 0.002).python(8)
    profile = profiled({"forward": 4, "other": 6}, trace, lines=[(20, "other", 80), (ITEM, "other", 40)])
    (finding,) = (finding for finding in profile.findings if finding.id == "host-sync")
    assert (finding.line, finding.ms_per_step) == (ITEM, pytest.approx(3.9, abs=0.05))
    assert advice in finding.fix.text


def test_many_short_synchronisations_are_found_at_the_line_that_torch_reports(profiled):
    trace = forward(20, 1).part("other")
    for _ in range(100):
        trace.kernels(1, 0.003).copy(DOWNLOAD, 0.01).python(0.03)
    lines = [(ITEM, "other", 60, 100), (20, "other", 25), (21, "other", 2, 1)]
    assert ("host-sync", ITEM) in found(profiled({"forward": 1, "other": 6}, trace, lines=lines))


def test_cuda_graphs_are_not_advised_while_costly_synchronisations_stand_in_their_way(profiled):
    trace = Trace().part("forward")
    for _ in range(100):
        trace.kernels(2, 0.03).copy(DOWNLOAD, 0.01)
    assert found(profiled({"forward": 10}, trace, lines=[(ITEM, "forward", 60, 100)])) == [("host-sync", ITEM)]


def test_launches_that_a_cuda_graph_only_records_are_not_missed_work(profiled):
    trace = forward(1, 2).call("cudaStreamBeginCapture", 0.01).call("cudaLaunchKernel", 0.01)
    profile = profiled({"forward": 5}, trace.call("cudaStreamEndCapture", 0.01).graph(1, 2))
    assert profile.device_busy_ms == pytest.approx(4)


# The gain is what the finding's fix then saved, by the program's own clock.
@pytest.mark.parametrize(
    ("name", "causes", "gain_ms"),
    [
        ("bert", [("host-bound", 46)], 1.82),
        ("gpt2", [("slow-optimizer", 141)], 0.91),
        ("graphsage", [], None),
        ("item", [("host-sync", 22)], None),
        ("cpu", [("cpu-beside-gpu", 16)], None),
    ],
)
def test_runs_recorded_on_an_h100(tmp_path, name, causes, gain_ms):
    run = json.loads(gzip.decompress((Path(__file__).parents[1] / "fixtures/h100-steps.json.gz").read_bytes()))[name]
    (trace := tmp_path / "trace.json").write_text(json.dumps(run["trace"]), encoding="utf-8")
    profile = profile_of(
        TimedProgram(0, [ProcessSteps(record=msgspec.convert(run["record"], StepRecord), trace=trace)])
    )
    assert found(profile) == causes
    assert gain_ms is None or 0.5 <= gain_ms / profile.findings[0].ms_per_step <= 2


@pytest.mark.parametrize(
    ("optimizer", "kernel", "ms", "expected"),
    [
        ("AdamW", FOREACH, 4, [("slow-optimizer", OPTIMIZER)]),
        ("AdamW", FOREACH, 1, []),
        ("AdamW", FUSED, 4, []),
        ("AdamW", "triton_for_fused_0", 4, []),
        ("RMSprop", FOREACH, 4, []),
    ],
)
def test_an_optimizer_is_slow_only_if_fusing_it_would_gain(profiled, optimizer, kernel, ms, expected):
    trace = forward(10, 10).part("optimizer").kernels(30, ms, kernel)
    assert found(profiled({"forward": 10, "optimizer": ms}, trace, optimizer=optimizer)) == expected


@pytest.mark.parametrize(
    ("operation", "ms", "is_slow"),
    [("aten::addcdiv_", 4, True), ("aten::addcdiv_", 1, False), ("aten::_fused_adamw_", 4, False)],
)
def test_an_unfused_adam_is_found_on_the_cpu_too(profiled, operation, ms, is_slow):
    trace = Trace().part("forward").python(10).part("optimizer").call(operation, ms / 2, "cpu_op").python(ms / 2)
    profile = profiled({"forward": 10, "optimizer": ms}, trace, device=None)
    assert found(profile) == ([("slow-optimizer", OPTIMIZER)] if is_slow else [])


@pytest.mark.parametrize(
    ("ms", "has_gpu", "expected"), [(200, True, [("cpu-beside-gpu", MODEL)]), (200, False, []), (1, True, [])]
)
def test_a_large_model_on_the_cpu_is_told_of_the_gpu(profiled, ms, has_gpu, expected):
    profile = profiled({"forward": ms}, device=None, has_unused_gpu=has_gpu)
    assert (found(profile), profile.device_busy_ms, profile.warnings) == (expected, None, [])


@pytest.mark.gpu
@pytest.mark.parametrize("cause", ["host-bound", "host-sync", "slow-optimizer", "cpu-beside-gpu", "none"])
def test_each_cause_is_found_at_its_line_on_a_real_gpu(cli, tmp_path, cause):
    program = Path(__file__).parents[1] / "programs" / "gpu_step_causes.py"
    done = cli("profile", "--json", "-o", str(tmp_path / "profile"), str(program), cause)
    assert done.returncode == 0, done.stderr
    code = {finding["id"]: finding["code"] for finding in done.json["findings"]}
    if cause == "none":
        assert code == {}
        assert done.json["device_busy_ms"] == pytest.approx(done.json["step_ms"], rel=0.2)
    else:
        assert cause in code[cause]
