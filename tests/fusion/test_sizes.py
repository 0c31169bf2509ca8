"""Rows of one kernel at many sizes: which sizes are measured, how the rows are named, and their total."""

import io
import json
from pathlib import Path

import openpyxl
import pytest
import torch
from rich.console import Console

from torchrig import fusion
from torchrig._measure.samples import Measured
from torchrig._target.capture.sizes import MAX_SIZES, stand_in_for
from torchrig._target.recorded_calls import tensors_in
from torchrig.fusion._compare.measure import Measurements
from torchrig.fusion._comparison import SourceLine
from torchrig.fusion._dump.format import Dump
from torchrig.fusion._pipeline import judge
from torchrig.fusion._report.page import page_text
from torchrig.fusion._report.terminal import print_comparison
from torchrig.fusion._report.workbook import workbook_bytes

LENGTHS = range(10, 110, 10)


@pytest.mark.parametrize("lengths", [range(2, 5000), range(5000, 2, -1), [n * n for n in range(2, 300)]])
def test_every_size_of_a_run_has_a_record_near_it(lengths):
    recorded = []
    for length in lengths:
        if (position := stand_in_for({"s0": length}, recorded)) is None:
            recorded.append({"s0": length})
        else:
            assert length / 2 <= recorded[position]["s0"] <= length * 2
    assert 16 < len(recorded) <= MAX_SIZES


@pytest.mark.slow
def test_growing_sizes_are_all_counted_and_recorded_to_the_end(tmp_path):
    weight, lengths = torch.randn(3, 3, requires_grad=True), range(4, 200)
    compiled = torch.compile(lambda x: x @ weight, dynamic=True)
    with fusion.capture(tmp_path):
        for length in lengths:
            compiled(torch.randn(length, 3)).sum().backward()
    index = json.loads((tmp_path / "dump.json").read_bytes())
    assert index["missed"] == {}
    for phase in ("forward", "backward"):
        passes = [entry for entry in index["passes"].values() if entry["phase"] == phase]
        sizes = [max(tensors_in(index["calls"][entry["launches"][0]["call"]])[0]["shape"]) for entry in passes]
        weights = [entry["calls"] - entry.get("stand_ins", 0) + entry.get("stand_in_scale", 0) for entry in passes]
        assert (sum(entry["calls"] for entry in passes), max(sizes) >= 160) == (len(lengths), True)
        assert sum(size * times for size, times in zip(sizes, weights, strict=True)) == pytest.approx(sum(lengths))


def at_ten_lengths(scatter=0.0, missed=(), **of_each_pass):
    """Compare a kernel that takes 1.5 times as long as the fill and the GELU that it replaces."""
    sources = {name: {"file": "model.py", "line": line, "code": name} for line, name in enumerate(["fill", "gelu"], 1)}
    index = {"torch": "2.13.0", "missed": dict(missed), "calls": {}, "runs": {}, "passes": {}, "sources": sources}
    results = {}
    for length in LENGTHS:
        args = [{"shape": [length, 8], "dtype": "float32", "device": "cpu"}]
        for name, us in (("kernel", 15 * length), ("fill", length), ("gelu", 9 * length)):
            head = {"kernel": "k"} if name == "kernel" else {"op": f"aten.{name}.default"}
            index["calls"][f"{name}{length}"] = {**head, "args": args}
            results[f"{name}{length}"] = Measured(tuple(us * (1 + scatter * step) for step in (-1, 0, 1) * 7))
        index["runs"][length] = {"ops": {name: {"call": f"{name}{length}", "phase": "forward"} for name in sources}}
        launch = {
            "name": "fused",
            "call": f"kernel{length}",
            "site": 1,
            "ops": list(sources),
            "bytes": 150_000 * length,
        }
        launch |= {"sources": list(sources), "op_sources": {name: name for name in sources}}
        index["passes"][length] = {"run": length, "phase": "forward", "calls": 4, "launches": [launch], **of_each_pass}
    return judge(Dump(Path("d"), index), Measurements(results, peaks={"cpu": 2.0}), "python", {})


def printed(comparison):
    console = Console(file=io.StringIO(), width=160)
    print_comparison(comparison, console)
    return console.file.getvalue()


def test_one_kernel_at_ten_lengths_gets_a_total_and_one_verdict():
    comparison = at_ten_lengths(scatter=0.3)
    assert {row.verdict for row in comparison.kernels} == {"undecided"}
    (total,) = comparison.kernel_totals
    assert (total.calls, total.fused_us, total.ratio, total.verdict) == (40, 4 * 15 * sum(LENGTHS), 1.5, "slower")
    for text in (printed(comparison), printed(at_ten_lengths())):
        assert (text.count("slower: "), "slower: fused (10 sizes) takes 1.50x" in text) == (1, True)


def test_rows_are_told_apart_and_name_their_costliest_line_and_no_absurd_share_of_the_peak():
    text = printed(at_ten_lengths())
    assert all(f"fused ({length}x8)" in text for length in LENGTHS)
    assert (text.count("at model.py:2"), text.count("cached"), "500%" in text) == (10, 10, False)


def test_the_report_says_what_share_of_the_work_it_covers():
    estimated = printed(at_ten_lengths(stand_ins=3, stand_in_scale=3.5))
    assert all(words in estimated for words in ("about 22% of the work", "Total, estimated", "30 calls of compiled"))
    assert "recorded, which are not all" in printed(at_ten_lengths(missed={"why": 1}))
    assert "of their time.\n" in printed(at_ten_lengths())


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("/env/lib/python3.11/site-packages/torch/nn/modules/module.py", "torch/.../module.py:7"),
        (r"C:\env\Lib\site-packages\einops\layers.py", "einops/layers.py:7"),
        ("/usr/lib/python3/dist-packages/six.py", "six.py:7"),
        ("../project/train.py", "train.py:7"),
    ],
)
def test_a_librarys_file_is_named_with_its_package(file, place):
    assert SourceLine(file=file, line=7, code="").place == place


def test_the_workbook_and_the_page_have_the_total():
    comparison = at_ten_lengths()
    sheet = openpyxl.load_workbook(io.BytesIO(workbook_bytes(comparison))).worksheets[1]
    assert ("fused (10 sizes)", 33_000, "slower", 22_000, 1.5) in [row[:5] for row in sheet.values]
    assert "fused (10 sizes)" in page_text(comparison)
