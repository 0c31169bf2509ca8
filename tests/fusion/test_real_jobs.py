"""What training jobs do, captured and compared for real."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from torchrig._target.recorded_calls import tensors_in
from torchrig.fusion._pipeline import BUSY_WARNINGS, IDLE_GPU_WARNING

pytestmark = pytest.mark.slow

CASES = ["loop", "graph_break", "freezing", "not_finite", "stepwise", "strided_write", "wrong"]
GPU_CASES = ["max_autotune", "own_kernel", "split_reduction"]


@pytest.fixture(
    scope="module",
    params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("other", marks=pytest.mark.second_torch)],
)
def done(request, cli, programs, tmp_path_factory):
    options = ["--python", os.environ["TORCHRIG_TEST_SECOND_PYTHON"]] if request.param == "other" else []
    words = ["cuda", *CASES, *GPU_CASES] if request.param == "cuda" else ["cpu", *CASES, "odd_arguments"]
    output = tmp_path_factory.mktemp("out")
    return cli(
        "fusion",
        "run",
        "--kernels-only",
        "--json",
        "--uncompiled",
        "-o",
        output,
        *options,
        programs / "training.py",
        *words,
    )


def rows(done, size, kind="kernels"):
    found = [row for row in done.json[kind] if any(size in shape for shape in row["shapes"])]
    assert found, done.stderr
    return found


def ops(found):
    return {op["op"] for row in found for op in row["original_ops"]}


def test_every_kernel_is_measured(done):
    assert [(row["name"], row["reason"]) for row in done.json["kernels"] if row["verdict"] == "not-measured"] == []


def test_nothing_is_warned_of_but_the_machines_own_state(done):
    """The CPU may be busy, and a job that was sent to the CPU may have a GPU beside it."""
    was_sent_to_gpu = done.args[-1] in GPU_CASES
    assert ("cuda:0" in done.json["devices"]) == was_sent_to_gpu
    idle_gpus = [] if was_sent_to_gpu else done.json["idle_gpus"]
    expected = [BUSY_WARNINGS["CPU"]] if "CPU" in done.json["busy_devices"] else []
    expected += [IDLE_GPU_WARNING.format(gpu=gpu) for gpu in idle_gpus[:1]]
    assert done.json["warnings"] == expected


def test_vectorized_kernels_record_their_width(done):
    dump = Path(done.json["dump"])
    for kernel in json.loads((dump / "dump.json").read_bytes())["kernels"].values():
        is_vectorized = b"at::vec::" in (dump / kernel["file"]).read_bytes()
        assert kernel.get("vector_bits") in ((128, 256, 512) if is_vectorized else (None,))


def test_a_planted_wrong_kernel_is_caught_and_no_other(done):
    (row,) = [row for row in done.json["kernels"] if row["values"]["status"] == "wrong"]
    assert row in rows(done, 207)
    assert row["values"]["error"] > 0.005 > 1000 * row["values"]["eager_error"]
    assert done.returncode == 1
    assert f"wrong values from {row['name']}" in done.stderr


def test_a_reference_that_is_not_finite_checks_nothing(done):
    (row,) = rows(done, 205)
    assert (row["values"]["status"], row["values"]["reason"]) == ("not-checked", "the reference is not finite")


def test_steps_in_a_function_raise_no_alarm(done):
    assert {row["values"]["status"] for row in rows(done, 206)} == {"ok"}


def test_autocast_dropout_and_a_compiled_optimizer(done):
    found = rows(done, 201)
    assert {"_to_copy", "native_dropout", "native_dropout_backward", "gelu_backward"} <= ops(found)
    assert {row["values"]["status"] for row in found if ops([row]) != {"native_dropout"}} == {"ok"}
    updates = [row for row in found if any(op.startswith("_foreach") for op in ops([row]))]
    assert updates
    assert all(row["calls"] % 3 == 0 and "overstates the gain" in row["notes"][0] for row in updates)


def test_graph_breaks_and_recompiles(done):
    assert {min(ops([row])): row["calls"] for row in rows(done, 202)} == {"cos": 3, "sinh": 2, "atan": 1}


def test_baselines_that_eager_does_not_run_are_flagged(done):
    assert all("freezing" in row["notes"][0] for row in rows(done, 204) if ops([row]))
    assert all(row["notes"] == [] for row in rows(done, 202))


def test_the_uncompiled_run_covers_the_same_calls(done):
    index = json.loads(Path(done.json["dump"], "dump.json").read_bytes())
    counts = [
        sorted(
            (part["function"], part["phase"], part["calls"])
            for part in index["wholes"].values()
            if part["compiled"] is side
        )
        for side in (True, False)
    ]
    assert counts[0] == counts[1]
    assert done.json["payoff"]["uncompiled"]["sum_us"] > 0


def test_a_script_reproduces_both_timings_without_torchrig(done, cli, programs, tmp_path):
    (row,) = [row for row in rows(done, 201) if "native_dropout_backward" in ops([row]) and row["phase"] == "backward"][
        :1
    ]
    script = tmp_path / "bug 报告.py"
    assert cli("fusion", "repro", done.json["files"]["json"], row["id"], "-o", script).returncode == 0
    assert "import torchrig" not in script.read_text(encoding="utf-8")
    python = Path(os.path.abspath(programs.parent / done.json["python"]))  # It may be relative to where torchrig ran.
    environment = {**os.environ, "CONDA_PREFIX": str(python.parents[1])}
    ran = subprocess.run([python, script], capture_output=True, text=True, env=environment)
    assert ran.returncode == 0, ran.stderr
    assert all(float(us) > 0 for us in re.search(r"kernel: (\S+) us\neager: (\S+) us", ran.stdout).groups())
    assert set(re.findall(r"^  (\S+): ", ran.stdout, re.MULTILINE)) == {
        op["op"] for op in row["original_ops"] if not op["recomputed"]
    }


def test_gpu_only_forms(done):
    if "cuda:0" not in done.json["devices"]:
        pytest.skip("no CUDA GPU")
    assert "mm" in ops(row for row in rows(done, 208) if "_tem_" in row["name"])
    assert {row["values"]["status"] for row in rows(done, 208)} == {"ok"}
    # What the program's own kernel leaves in memory is no value of the graph.
    assert {min(ops([row])): row["values"]["status"] for row in rows(done, 209)} == {"sin": "ok", "cos": "not-checked"}
    assert [(row["verdict"], row["notes"][0][:17]) for row in rows(done, 209, "library_calls")] == [
        ("same", "the program's own")
    ]
    assert all(
        "checked together" in row["values"]["notes"][0]
        for row in done.json["kernels"]
        if "pow" in ops([row]) and row["original_ops"][0]["shared"]
    )


def test_steps_end_an_endless_job_and_the_uncompiled_run_exposes_a_slower_traced_path(cli, programs, tmp_path):
    done = cli("fusion", "run", "--steps", 5, "--uncompiled", "-o", tmp_path, programs / "two_paths.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("step\n") == 5
    report = json.loads(next(tmp_path.glob("*.json")).read_bytes())
    assert {row["calls"] for row in report["kernels"]} == {5}
    step, is_busy = report["step"], report["step"]["is_busy"] or report["busy_devices"]
    assert (step["steady_steps"] > 5, step["compiled_calls"], step["compile_s"] > 0) == (True, 1, True)
    # The traced path does hundreds of times the arithmetic, so it loses on any idle machine.
    opening = "Whether compiling paid is not known: other programs" if is_busy else "Compiling did not pay"
    assert done.stdout.removeprefix("step\n" * 5).startswith(opening)
    assert min(step["compiled_ms"], step["eager_ms"]) > 0
    assert report["payoff"]["more_when_captured"][0]["op"] == "mm"
    assert "The traced graph is not the model" in done.stdout


@pytest.mark.exhaustive
def test_a_job_that_ignores_the_stop_and_fails_uncompiled_still_leaves_its_dump(cli, programs, tmp_path):
    program = [programs / "two_paths.py", "--stubborn", "--only-compiled"]
    done = cli("fusion", "capture", "--json", "--steps", 2, "--uncompiled", "-d", tmp_path, *program)
    assert (done.returncode, done.json["graph_calls"]) == (0, 4)
    assert any("exited with code 3 when it ran uncompiled" in warning for warning in done.json["warnings"])
    index = json.loads((tmp_path / "dump.json").read_bytes())
    stored = {t["dtype"] for call in index["calls"].values() for t in tensors_in(call) if "values" in t}
    assert stored == {"bool"}  # No weights or activations.
    assert all(part["compiled"] for part in index["wholes"].values())


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a fake nvidia-smi, and POSIX signals")
def test_an_interrupted_job_on_the_cpu_beside_a_gpu_with_real_tensors(cli, programs, tmp_path):
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho 'NVIDIA GeForce RTX 4090, 8.9, 580.65, 24564'\n")
    smi.chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = cli(
        "fusion",
        "run",
        "--kernels-only",
        "--real-tensors",
        "-o",
        tmp_path / "out",
        programs / "small.py",
        "--interrupt",
        env=path,
        may_raise=True,
    )
    assert done.returncode == 130
    assert "The compiled work ran on the CPU, beside an idle NVIDIA" in done.stdout.splitlines()[1]
    (row,) = json.loads(next(tmp_path.glob("out/*.json")).read_bytes())["kernels"]
    assert (row["calls"], row["values"]["status"], row["values"]["notes"]) == (2, "ok", ["on real inputs"])


@pytest.mark.exhaustive
def test_two_ranks(cli, programs, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    done = cli(
        "fusion",
        "run",
        "--kernels-only",
        "--json",
        "--steps",
        3,
        "-o",
        tmp_path,
        "--",
        *torchrun,
        programs / "ranks.py",
    )
    assert (done.returncode, done.json["processes"]) == (0, 2)
    for size in (301, 302):  # One row for each kernel, with the calls of both ranks.
        found = sorted((min(ops([row])), row["calls"]) for row in rows(done, size))
        assert found == [("sum", 6), ("tanh", 6), ("tanh_backward", 6)]
    (row,) = [row for row in rows(done, 303, "library_calls") if "all_reduce" in row["name"]]
    assert (row["calls"], row["fused_us"], row["reason"]) == (6, None, "collective operations are never replayed")
