"""Time torchrig.kernels on a GPU, beside eager, torch.compile and Liger (if liger-kernel is installed).

    python benchmarks/gelu_kernels.py [--only targets|others|sizes] [--output FOLDER]

It tunes afresh, prints what each tiling took, and exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torchrig import bench
from torchrig.kernels import _functions, _operators

SHAPE = (16384, 8192)
POWERS = (10, 14, 18, 22, 23, 24, 25, 26, 27)
# The form; the most time, over that of its bytes at copy speed; the least speed-up over the best peer, on an H200.
TARGETS = {"gelu": ("none", 1.05, 1.25), "bias_gelu": ("tanh", 1.10, 1.3), "geglu": ("tanh", None, 1 / 1.03)}
MOST_EXTRA_US = 5

Run = Callable[..., bench.Report]
Verdicts = Iterator[tuple[str, bool | None]]  # None: no target applies.


def targets(run: Run) -> Verdicts:
    for name, (form, most, least) in TARGETS.items():
        peers = {}
        if name == "geglu" and importlib.util.find_spec("liger_kernel"):
            peers["Liger"] = importlib.import_module("liger_kernel.ops.geglu").LigerGELUMulFunction.apply
        elif name == "geglu":
            yield "geglu: Liger is not installed, so it is not among the peers", None
        report = run(name, approximate=form, peers=peers, sizes=[SHAPE], dtypes=["bfloat16"], backward=True)
        speeds = {row.name: row.gb_per_s for row in report.rows if row.gb_per_s}
        if len(speeds) < 3 + len(peers) or report.rows[0].uses_pytorch:
            yield f"{name}: a contender did not run, or Triton was not used", False
            continue
        ours = speeds.pop("function")
        over_copy, speed_up = report.peak_gb_per_s / ours, ours / max(speeds.values())
        limit = f" (at most {most:.2f})" if most else ""
        yield f"{name}: {over_copy:.3f}x the time of a copy{limit}", over_copy <= most if most else None
        is_met = speed_up >= least if "H200" in report.device_name else None
        yield f"{name}: {speed_up:.3f}x as fast as the best peer (on an H200, at least {least:.2f})", is_met


def others(run: Run) -> Verdicts:
    """The cases that have no target, so that their losses show too."""
    for name, (form, _, _) in TARGETS.items():
        for approximate, dtypes, shape in (
            (form, ["float32", "float16"], SHAPE),
            ("tanh" if form == "none" else "none", ["bfloat16"], SHAPE),
            (form, ["bfloat16"], (SHAPE[0] + 1, SHAPE[1] + 1)),
        ):
            report = run(name, approximate=approximate, sizes=[shape], dtypes=dtypes, backward=True)
            if not report.ok:
                yield f"{name} ({approximate}) at {shape} failed", False


def sizes(run: Run) -> Verdicts:
    """Wall time against eager's, and the size from which the operator could take over: see FEWEST_ELEMENTS."""
    for name, (form, _, _) in TARGETS.items():
        for backward in (False, True):
            report = run(
                name,
                approximate=form,
                peers={"always Triton": functools.partial(getattr(_operators, name), approximate=form)},
                sizes=[(2**power // 1024, 1024) for power in POWERS],
                dtypes=["bfloat16"],
                backward=backward,
                compile=False,
            )
            ours, eager, triton = (
                [row.wall_us or float("inf") for row in report.rows if row.name == each]
                for each in ("function", "reference", "always Triton")
            )
            title = f"{name}, {'forward and backward' if backward else 'forward'}"
            if not report.ok:
                yield f"{title}: failed", False
                continue
            extra, power = max((a - b, power) for a, b, power in zip(ours, eager, POWERS, strict=True))
            yield f"{title}: at worst {extra:+.1f} us of wall time over eager, at 2**{power}", extra <= MOST_EXTRA_US
            lost = [power for a, b, power in zip(triton, eager, POWERS, strict=True) if a > b + MOST_EXTRA_US]
            present = _functions.FEWEST_ELEMENTS[name].bit_length() - 1
            last = f"last loses at 2**{max(lost)}" if lost else "never loses"
            yield f"{title}: Triton {last} elements, and is used from 2**{present}", None


PARTS = {"targets": targets, "others": others, "sizes": sizes}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--output", type=Path, help="keep each report's JSON and plot in a new folder under this one")
    options = parser.parse_args()
    if not (torch.cuda.is_available() and _operators.HAS_TRITON):
        parser.error("this needs a CUDA GPU, and Triton 3.2 or later")
    folder = None
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="kernels-", dir=options.output))
    reports: list[bench.Report] = []

    def run(name: str, **settings: Any) -> bench.Report:
        reports.append(report := bench.compare(name, **settings))
        print(report, end="\n\n", flush=True)
        if folder:
            (folder / f"{len(reports):02}-{name}.json").write_text(json.dumps(report.to_dict()), encoding="utf-8")
            report.save_plot(folder / f"{len(reports):02}-{name}.svg")
        return report

    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHRIG_CACHE_DIR"] = cache
        verdicts = [each for name, part in PARTS.items() if options.only in (None, name) for each in part(run)]
        entries = [json.loads(path.read_bytes()) for path in Path(cache).glob("tuning/*.json")]
    print("Microseconds for each tiling, in the order of kernels/_launch.py:")
    for entry in sorted(entries, key=lambda entry: entry["for"]):
        if max(entry["times_us"]) > 50:
            print(f"  {entry['for']}: {' '.join(f'{us:.0f}' for us in entry['times_us'])}")
    for text, is_met in verdicts:
        print(f"{'' if is_met is None else 'met' if is_met else 'MISSED':>6}  {text}")
    return int(any(is_met is False for _, is_met in verdicts))


if __name__ == "__main__":
    sys.exit(main())
