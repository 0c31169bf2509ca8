"""Check what `torchrig fusion tune` gains, in fresh processes that use only the file that it wrote.

    python benchmarks/tune.py --device cuda --jobs 6 log_softmax gelu mixed gpt2 llama resnet18
    python benchmarks/tune.py --device cpu tanh mixed

It exits 1 if tuning makes a workload slower, leaves a single operation above 1.05 times its eager time, or leaves
`mixed` above 1.05 times the better way to run each of its halves.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from fusion import MODELS, print_line
from fusion_runs import Reference, Runs

Turn = dict[str, Any]

TURNS = 10
NO_SLOWER, NEAR_EAGER = 1.02, 1.05
COLUMNS = (
    *("Workload", "Eager", "Before", "After", "Change: tune's figure, independent", "Generated: before, after"),
    *("Search", "Changes", "Targets"),
)


class Tuned(NamedTuple):
    tuning: dict[str, Any]
    search_s: float
    plain: Reference
    tuned: Reference


def prepare(name: str, device: str, budget: str, folder: Path) -> Tuned:
    runs, start = Runs(name, device, folder), time.perf_counter()
    tuning = runs.torchrig("tune", "--budget", budget, "-o", folder, *runs.command[1:])
    (folder / "tuning.json").write_text(json.dumps(tuning), encoding="utf-8")
    result = Tuned(tuning, time.perf_counter() - start, Reference(runs), Reference(runs, tuning["apply"]))
    with ThreadPoolExecutor() as pool:
        list(pool.map(Reference.ask, (result.plain, result.tuned)))
    return result


def generated_us(turn: Turn, other: Turn) -> float:
    """In generated kernels, and in any launches that this side has more of: those replace the other's."""
    total = 0.0
    for name, (count, us) in turn["kernels"].items():
        more = count if name.startswith("triton_") else count - other["kernels"].get(name, [0])[0]
        total += us * max(0, more) / count
    return total


def judge(name: str, result: Tuned) -> tuple[list[str], list[str]]:
    turns: list[tuple[Turn, Turn]] = []
    for order in (1, -1) * (TURNS // 2):  # Neither side always finds the device as the other left it.
        plain, tuned = [each.ask() for each in (result.plain, result.tuned)[::order]][::order]
        turns += zip(plain, tuned, strict=True)
    result.plain.close()
    result.tuned.close()
    eager, before, after, best = (
        statistics.median(pair[side].get(figure, 0) for pair in turns)
        for side, figure in ((0, "uncompiled_us"), (0, "compiled_us"), (1, "compiled_us"), (0, "best_us"))
    )
    generated = "-"
    if "kernels" in turns[0][0]:
        old, new = (statistics.median(generated_us(pair[side], pair[1 - side]) for pair in turns) for side in (0, 1))
        generated = f"{old:,.0f}, {new:,.0f} ({new / old - 1:+.1%})"
    kept = "; ".join(trial["change"] for trial in result.tuning["trials"] if trial["kept"])
    judged = after if kept else max(before, after)  # With no change, any difference is the machine's noise.
    failed = {
        "slower": bool(kept) and after > NO_SLOWER * before,
        "above eager": name not in MODELS and judged > NEAR_EAGER * eager,
        "above the best of both": bool(best) and judged > NEAR_EAGER * best,
    }
    claimed = result.tuning["after_us"] / result.tuning["before_us"] - 1
    cells = [
        f"`{name}`",
        f"{eager:,.0f}",
        f"{before:,.0f}",
        f"{after:,.0f}" + f" (best of both: {best:,.0f})" * bool(best),
    ]
    cells += [f"{claimed:+.1%}, {after / before - 1:+.1%}", generated, f"{result.search_s:.0f} s", kept or "none"]
    return cells, [miss for miss in failed if failed[miss]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--budget", default="300", help="seconds, for each workload")
    parser.add_argument("--jobs", type=int, default=1, help="how many searches run at once; the checks never do")
    parser.add_argument("--output", type=Path, default=Path("results/tuning"))
    parser.add_argument("names", nargs="+")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        searches = {
            name: pool.submit(prepare, name, options.device, options.budget, options.output / name)
            for name in options.names
        }
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|", flush=True)
    missed = False
    for name, search in searches.items():
        try:
            missed |= print_line(*judge(name, search.result()))
        except (RuntimeError, OSError, ValueError) as error:
            missed |= print_line([name], [repr(error)])
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
