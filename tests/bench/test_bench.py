import os
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from torchrig import bench
from torchrig._target.bench import sweep
from torchrig._target.protocol import Benched, BenchJob, Contender, DeviceUsed, Peak, Ready
from torchrig.bench._report import report_from
from torchrig.errors import InputError

MINE = """
import os
import torch
from neighbour import SCALE

print("noise on standard output")

def reference(x, y):
    return SCALE * x + y

def fused(x, y):
    return torch.add(y, x, alpha=SCALE)

def crashes(x, y):
    return fused(x, y) if x.numel() < 100 else os._exit(3)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "neighbour.py").write_text("SCALE = 2")
    return tmp_path


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.setattr(sweep, "_peak", lambda device: 10.0)
    monkeypatch.setattr(sweep, "cores_are_contended", lambda: False)
    settings = {"sizes": [(8, 16)], "device": "cpu", "compile": False}
    return lambda *functions, **more: bench.compare(*functions, **settings | more)


def test_a_slow_function_is_called_slower_and_the_callers_state_is_kept(compare):
    state = torch.get_rng_state()
    report = compare(lambda x: time.sleep(0.005) or x.exp(), torch.exp)
    mine, reference = report.rows
    assert (report.ok, mine.values.status, mine.verdict) == (True, "ok", "slower")
    assert mine.wall_us > 4000
    assert (mine.device_us, mine.n_bytes, reference.ratio) == (None, 2 * 8 * 16 * 4, None)
    assert mine.gb_per_s == pytest.approx(mine.n_bytes / mine.wall_us / 1e3)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("threads", [2, 1])
def test_spinning_threads_on_a_busy_cpu_give_no_verdict(compare, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setattr(sweep, "cores_are_contended", lambda: True)
    report = compare(torch.exp, torch.exp)
    assert (report.busy, report.rows[0].verdict is None, report.rows[0].ratio is None) == (
        True,
        threads > 1,
        threads > 1,
    )


@pytest.mark.parametrize(
    ("function", "backward", "said"),
    [
        (lambda x: x.sin() * 1.01, False, "values are wrong: error 1.0e-02"),
        (lambda x: x.sin().half(), False, "gives float16[8, 16], but the reference gives float32[8, 16]"),
        (lambda x: None, False, "gives no tensor"),
        (lambda x: x.sin().detach() + x - x.detach(), True, "values are wrong"),
        (lambda x: x.sin().detach(), True, "no result has a gradient"),
        (lambda x: 1 / 0, False, "failed: ZeroDivisionError"),
    ],
)
def test_what_is_wrong_is_not_timed(compare, function, backward, said):
    report = compare(function, torch.sin, backward=backward)
    assert (report.ok, report.rows[0].wall_us) == (False, None)
    assert said in str(report)


def test_a_function_that_works_in_place_always_gets_fresh_inputs(compare):
    largest = []

    def function(x):
        largest.append(float(x.max()))
        x.mul_(2)

    assert compare(function, lambda x: x.add_(x.clone())).ok is False  # It returns nothing, and the reference does.
    assert compare(function, lambda x: function(x)).rows[0].values.status == "ok"
    assert compare(lambda x: None, function).rows[0].values.status == "wrong"
    assert max(largest) < 10


def test_custom_inputs_keep_their_strides(compare):
    strides = set()

    def function(x, index, scale):
        strides.add(x.stride())
        return x[index] * scale

    def inputs(shape, dtype, device):
        return torch.randn(shape, dtype=dtype, device=device)[:, ::2], torch.tensor([1, 3], device=device), 2.0

    assert compare(function, lambda x, index, scale: scale * x.index_select(0, index), inputs=inputs).ok
    assert strides == {(16, 2)}


@pytest.mark.parametrize("backward", [False, True])
def test_a_reference_with_weights_of_its_own_still_checks_values(compare, backward):
    layer = torch.nn.Linear(16, 4)
    peers = {"right": lambda x: x @ layer.weight.T + layer.bias}
    mine, _, right = compare(lambda x: x @ layer.weight.T, layer, peers=peers, backward=backward).rows
    assert (mine.values.status, right.values.status, layer.weight.dtype) == ("wrong", "ok", torch.float32)


def test_a_dictionarys_results_are_matched_by_key(compare):
    assert compare(lambda x: {"b": -x, "a": x + 1}, lambda x: {"a": x + 1, "b": -x}).ok


def test_an_expanded_input_is_counted_once(compare):
    report = compare(torch.add, torch.add, inputs=lambda shape, *_: [torch.randn(shape), torch.randn(16).expand(shape)])
    assert report.rows[0].n_bytes == (2 * 8 * 16 + 16) * 4


def test_one_of_torchs_own_functions_gets_all_its_arguments(compare):
    report = compare(lambda x, y: x * y, torch.mul, sizes=["8 X 16"])
    assert (report.ok, report.rows[0].shape) == (True, (8, 16))


def test_a_file_in_utf_16_is_named_as_such(compare, tmp_path):
    (tmp_path / "wide.py").write_text("f = abs", encoding="utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        compare(f"{tmp_path / 'wide.py'}:f", torch.abs)


def test_a_built_in_kernel_says_when_pytorch_ran(compare):
    report = compare("geglu", approximate="tanh", dtypes=[torch.bfloat16], backward=True)
    assert report.rows[0].n_bytes == 8 * 8 * 16 * 2
    assert "the Triton kernel did not run" in str(report)


@pytest.mark.slow
def test_the_compiled_row_is_compiled_at_every_size(compare, monkeypatch):
    graphs, real = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **options: real(function, backend=backend, **options))
    monkeypatch.setattr(sweep, "_time", lambda to_time, device: None)
    report = compare(torch.cos, torch.cos, sizes=range(2, 12), compile=True)
    assert len(graphs) == sum(row.name == "torch.compile" and row.values.status == "ok" for row in report.rows) == 10


def test_a_gpus_table_and_plot(tmp_path):
    point = {"shape": [1024], "dtype": "float16", "n_bytes": 4096, "peak_bytes": 2048}
    contenders = [
        Contender("function", samples_us=[2, 2, 2], wall_us=40, **point),
        Contender("reference", samples_us=[4, 4, 4], wall_us=9, **point),
    ]
    events = [DeviceUsed("cuda:0", "A GPU"), Peak("cuda:0", 4.096), Ready("2"), Benched(contenders)]
    report = report_from(BenchJob("gelu", "<b>[red]&"), events, threads_sleep=False)
    assert "<b>[red]& 2.0 0.0 40.0 2.0 kB 2.0 50% 0.50 faster" in " ".join(str(report).split())
    assert "launching sets the pace" in str(report)
    for _ in range(2):
        report.save_plot(tmp_path / "plot.svg")
    assert "<b>[red]&" in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()
    (tmp_path / "logo.svg").write_text("<svg/>")
    with pytest.raises(InputError, match="not a plot of torchrig's"):
        report.save_plot(tmp_path / "logo.svg")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("relu", {}, "not FILE.py:NAME"),
        ("absent.py:f", {}, "absent.py does not exist"),
        ("mine.py:fused", {}, "a reference is needed"),
        ("mine.py:fusd", {"reference": abs}, "no function called 'fusd'"),
        ("broken.py:f", {"reference": abs}, "cannot be imported: ModuleNotFoundError"),
        ("gelu", {"sizes": ["4x0"]}, "'4x0' is not a size"),
        ("gelu", {"sizes": [2**40]}, "over the limit"),
        ("gelu", {"dtypes": [torch.int8]}, "not 'int8'"),
        ("gelu", {"device": "cuda:99"}, "no device cuda:99"),
        (abs, {"reference": abs, "approximate": "tanh"}, "only for the built-in"),
    ],
)
def test_bad_requests(compare, folder, monkeypatch, function, options, message):
    monkeypatch.chdir(folder)
    (folder / "broken.py").write_text("import no_such_module")
    with pytest.raises(InputError, match=message):
        compare(function, **options)


@pytest.mark.slow
def test_the_command_keeps_what_came_before_a_crash(cli, folder):
    words = ["--reference", "mine.py:reference", "--size", 8, "--size", 800, "--device", "cpu", "--no-compile"]
    done = cli("bench", "mine.py:crashes", *words, "--json", "--plot", "plot.svg", cwd=folder)
    assert done.returncode == 1
    assert [(row["name"], row["shape"]) for row in done.json["rows"]] == [("function", [8]), ("reference", [8])]
    assert done.json["rows"][0]["values"]["status"] == "ok"
    assert "exited with code 3" in done.json["stopped"]
    assert done.json["peak_gb_per_s"] > 0
    assert "crashes" in (folder / "plot.svg").read_text()


@pytest.mark.slow
@pytest.mark.second_torch
def test_the_command_reaches_into_an_interpreter_without_torchrig(cli):
    python = os.environ["TORCHRIG_TEST_SECOND_PYTHON"]
    done = cli("bench", "bias_gelu", "--python", python, "--size", "8x8", "--backward", "--no-compile")
    assert done.returncode == 0, done.stderr
    assert "bias_gelu, forward and backward" in done.stdout
    assert done.stdout.endswith(f"torchrig profile --python {python} train.py\n")


@pytest.mark.gpu
def test_another_program_on_the_gpu_is_noticed():
    program = Path(__file__).parents[1] / "programs" / "gpu_hog.py"
    with subprocess.Popen([sys.executable, program], stdout=subprocess.PIPE) as hog:
        try:
            assert hog.stdout.readline()
            sizes = [(2**power,) for power in (27, 28, 29)]
            report = bench.compare(torch.neg, torch.neg, sizes=sizes, dtypes=["float32"], compile=False)
        finally:
            hog.kill()
    assert "Other programs were using the GPU" in str(report)


@pytest.mark.gpu
def test_the_command_on_a_gpu(cli):
    done = cli("bench", "geglu", "--size", "16384x8192", "--dtype", "float16", "--backward", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    mine, reference, compiled = done.json["rows"]
    assert (mine["uses_pytorch"], mine["values"]["status"], compiled["values"]["status"]) == (False, "ok", "ok")
    assert mine["device_us"] > 0 < mine["wall_us"]
    assert 3 * 2**28 <= mine["peak_bytes"] < reference["peak_bytes"]
