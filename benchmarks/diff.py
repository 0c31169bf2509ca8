"""Check `torchrig fusion diff`: two runs of GPT-2 pass its gate, and a kernel that is slowed is its top row.

    python benchmarks/diff.py

Each of the three runs compiles from a cold cache. It exits 1 if either check fails.
"""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fusion import print_line
from fusion_runs import Runs

GATE = "10"
SLOWED = "embedding"  # Its kernel is one of some 27, and under 1% of the step.
PLANT = """
import torch
from torch._inductor import lowering

embedding = lowering.lowerings[torch.ops.aten.embedding.default]

def wasteful(*args, **kwargs):
    waste = result = embedding(*args, **kwargs)
    for _ in range(12):
        waste = lowering.lowerings[torch.ops.aten.sin.default](waste)
    return lowering.add(result, lowering.mul(waste, 1e-30))

lowering.lowerings[torch.ops.aten.embedding.default] = wasteful
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("results/diff"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    output = (options := parser.parse_args()).output
    every = {name: Runs("gpt2", options.device, output / name) for name in ("first", "again", "planted")}
    (plant := output / "plant.py").write_text(PLANT, encoding="utf-8")
    every["planted"].command += ["--with", str(plant)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Runs.capture, every.values()))
    results = {name: runs.compare()["files"]["json"] for name, runs in every.items()}
    print("| Second run | Total us: old, new | Top row | Gate | Targets |\n" + "|---" * 5 + "|")
    missed = False
    for name in ("again", "planted"):
        found = every[name].torchrig("diff", "--fail-over", GATE, results["first"], results[name])
        top, has_failed = found["changes"][0], bool(found["failures"])
        is_named = top["change"] == "slower" and SLOWED in top["ops"]
        cells = [name, f"{found['old_us']:,.0f}, {found['new_us']:,.0f}"]
        cells += [
            f"`{[*top['new'], *top['old']][0]}`: {top['change']}, {top['old_us']:,.0f} to {top['new_us']:,.0f} us"
        ]
        is_met = has_failed and is_named if name == "planted" else not has_failed
        missed |= print_line([*cells, "; ".join(found["failures"]) or "passed"], ["wrong"] * (not is_met))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
