import dataclasses
import io
import re

import openpyxl
import pytest
from rich.console import Console

from torchrig.fusion import Comparison, OriginalOp, Row, SourceLine, Totals, ValueCheck
from torchrig.fusion._compare.rows import ranked
from torchrig.fusion._report.page import page_text
from torchrig.fusion._report.terminal import print_comparison
from torchrig.fusion._report.workbook import workbook_bytes

SCRIPT = "</script><script>document.title = 'taken'</script><img src=x>"
ORIGINS = {"sources": [SourceLine(file="=模型.py", line=7, code=SCRIPT)], "modules": [SCRIPT], "code_file": "k.cpp"}
WRONG = ValueCheck(status="wrong", error=0.5, eager_error=1e-7)


def row(name, fused, original, verdict, **more):
    ops = [OriginalOp(op="mul", us=original * 0.75), OriginalOp(op="add", us=original * 0.25)] if original else []
    return Row(
        name=name,
        phase="forward",
        device="cpu",
        calls=2,
        fused_us=fused,
        original_us=original,
        original_ops=ops,
        ratio=fused / original if fused and original else None,
        verdict=verdict,
        saved_us=fused and 2 * (original - fused),
        shapes=[[4, 8], [4, 8]],
        dtypes=["float32"] * 2,
        **more,
    )


@pytest.fixture
def comparison(tmp_path):
    (tmp_path / "k.cpp").write_text(f"void kernel() {{}} // {SCRIPT}")
    kernels = [
        row("winner", 10, 40, "faster", bytes_moved=50_000, gb_per_s=5.0, peak_share=0.5, **ORIGINS),
        row("=cmd()[/red]", 30, 20, "slower"),
        row("copy", 5, 0, "added"),
        row("broken", None, 8, "not-measured", reason="it crashed"),
        row("worst", 300, 100, "slower", bytes_moved=300_000, gb_per_s=1.0, peak_share=0.1, values=WRONG),
    ]
    library = [row("addmm", 100, 100, "same")]
    return Comparison(
        kernels=ranked(kernels),
        library_calls=library,
        removed_ops=[],
        totals=Totals.of(kernels + library),
        devices={"cpu": "a CPU"},
        method="wall time",
        python="python",
        torch="2.13.0",
        dump=str(tmp_path),
        peak_gb_per_s={"cpu": 10.0},
    )


@pytest.fixture
def book(comparison):
    return openpyxl.load_workbook(io.BytesIO(workbook_bytes(comparison)))


def test_the_first_sheet(book):
    heading, *rows = book.worksheets[0].iter_rows(values_only=True)
    assert heading[:10] == (
        *("Triton Op", "Triton Op Duration(us)", "Original Op Duration(us)", "Original Op Total Duration(us)"),
        *("Duration Diff Ratio", "Calls", "Shapes", "Dtypes", "Time Saved(us)", "Verdict"),
    )
    assert rows[0][:10] == (
        "worst",
        300,
        "mul:75.00\nadd:25.00",
        100,
        3,
        2,
        "4x8 (2 tensors)",
        "float32",
        -400,
        "slower",
    )
    assert [(cells[0], cells[4], cells[11]) for cells in rows[2:]] == [
        ("copy", "INF", None),
        ("broken", None, "it crashed"),
        ("winner", 0.25, None),
    ]


def test_formats(book):
    sheet = book.worksheets[0]
    assert [cell.fill.fgColor.rgb[2:] for cell in sheet[1][:4]] == ["00FF00", "00FF00", "FFFF00", "FFFF00"]
    assert [cell.fill.fgColor.rgb[2:] == "FF0000" for cell in sheet["E"][1:]] == [True, True, True, False, False]
    assert (sheet["B2"].number_format, sheet["E2"].number_format, sheet["A2"].font.name) == (
        "#,##0.00",
        "0.00%",
        "Arial",
    )
    assert (sheet["Q6"].value, sheet["Q6"].data_type) == (f"=模型.py:7: {SCRIPT}", "s")
    assert (sheet["A3"].value, sheet["A3"].data_type) == ("=cmd()[/red]", "s")


def test_the_second_sheet_has_totals_and_library_calls(book):
    rows = {cells[0]: cells[1:4] for cells in book.worksheets[1].iter_rows(values_only=True)}
    assert rows["Total"] == (890, -370, 520)
    assert rows["addmm"][0] == 100


@pytest.mark.parametrize("width", [80, 140])
def test_the_terminal_names_the_losers_first(comparison, width):
    console = Console(file=io.StringIO(), width=width)
    print_comparison(comparison, console)
    text = console.file.getvalue()
    assert text.index("slower: worst takes 3.00x") < text.index("slower: =cmd()[/red]") < text.index("winner")
    assert "not measured: broken: it crashed" in text
    assert text.startswith("Values of worst are wrong: error 5.0e-01, eager's 1.0e-07")


def test_no_report_calls_a_kernel_ok_or_hides_what_was_not_checked(comparison):
    checked = dataclasses.replace(WRONG, status="ok", error=1e-7)
    comparison = dataclasses.replace(comparison, kernels=[row("fine", 10, 40, "faster", values=checked)])
    console = Console(file=io.StringIO(), width=200)
    print_comparison(comparison, console)
    sheets = openpyxl.load_workbook(io.BytesIO(workbook_bytes(comparison))).worksheets
    cells = " ".join(str(cell) for sheet in sheets for line in sheet.iter_rows(values_only=True) for cell in line)
    visible = re.sub(r"(?s)<style>.*?</style>|<script>.*?</script>|<[^>]*>", " ", page_text(comparison))
    for text in (console.file.getvalue(), cells, visible):
        assert not re.search(r"\bok\b", text)
        assert "1 matching" in text
        assert "torchrig accuracy" in text


@pytest.mark.slow
@pytest.mark.browser
def test_the_page(comparison, browser, tmp_path):
    path = tmp_path / "页 面.html"
    path.write_text(page_text(comparison), encoding="utf-8")
    page, events = browser.new_page(), []
    for event in ("request", "pageerror", "console"):
        page.on(event, lambda seen: events.append(seen))
    page.goto(path.as_uri())

    def names():
        return page.locator("#kernel-table .summary button").all_text_contents()

    assert names() == ["worst", "=cmd()[/red]", "copy", "broken", "winner"]
    assert "Values of worst are wrong" in page.inner_text(".alarm")
    page.click("#kernel-table th:has-text('Compiled us')")
    assert names() == ["worst", "=cmd()[/red]", "winner", "copy", "broken"]
    page.click("#kernel-table th:has-text('Compiled us')")
    assert names() == ["copy", "winner", "=cmd()[/red]", "worst", "broken"]

    bars = [bar.bounding_box() for bar in page.locator("#savings i").all()]
    assert bars[0]["x"] + bars[0]["width"] == pytest.approx(bars[-1]["x"], abs=0.5)  # A loss and a gain meet at zero.
    assert bars[0]["width"] / bars[-1]["width"] == pytest.approx(400 / 60, rel=0.02)
    heights = [page.locator(mark).bounding_box()["y"] for mark in (".peak", "circle.faster", "circle.slower")]
    assert heights == sorted(heights)

    detail = page.locator("#kernel-4 .detail")
    assert not detail.is_visible()
    page.click("circle.faster")
    assert all(text in detail.inner_text() for text in ("mul 30.0 us", "=模型.py:7", "void kernel()"))
    assert detail.inner_text().count(SCRIPT) == 3
    page.click("#kernel-4 .summary")
    assert not detail.is_visible()
    assert page.title() == "torch.compile against eager"
    assert [event.url for event in events] == [path.as_uri()]  # Nothing else was fetched, and nothing went wrong.
