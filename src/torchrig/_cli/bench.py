"""torchrig bench."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from .._interpreter import find_interpreter
from ..bench._job import DTYPES, job_for
from ._next import suggest_profile
from .common import console, json_on_refusal, json_option, print_json, python_option, status, timeout_option

_NAMED = "FILE.py:NAME"


@click.command()
@click.argument("function", metavar=f"{_NAMED}|KERNEL")
@click.option("--reference", metavar=_NAMED, help="The same computation in plain PyTorch. Built-in kernels have one.")
@click.option("--peer", "peers", metavar=_NAMED, multiple=True, help="Another function to time. Can be repeated.")
@click.option("--inputs", metavar=_NAMED, help="Makes the arguments from (shape, dtype, device). Default: random.")
@click.option("--size", "sizes", metavar="SHAPE", multiple=True, help="Such as 4096x1024. Can be repeated.")
@click.option("--dtype", "dtypes", type=click.Choice(DTYPES), multiple=True, help="Can be repeated.")
@click.option("--device", metavar="cpu|cuda[:N]", help="Default: a GPU if there is one.")
@click.option("--backward", is_flag=True, help="Check and time the gradients too.")
@click.option("--approximate", type=click.Choice(["none", "tanh"]), help="The form of a built-in kernel.")
@click.option("--compile/--no-compile", default=True, help="Whether to time the reference under torch.compile too.")
@click.option("--plot", type=click.Path(path_type=Path), metavar="FILE.svg", help="Write a plot.")
@timeout_option(3600, "The limit for the process. Default: 3600.")
@python_option
@json_option
def bench(
    function: str,
    peers: tuple[str, ...],
    plot: Path | None,
    timeout: int,
    python: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Check a function's values, then time it beside a reference and torch.compile.

    KERNEL is one of torchrig's own: gelu, bias_gelu or geglu.
    """
    from ..bench._api import compare_in
    from ..bench._plot import check_plot_path
    from ..bench._terminal import print_report

    job = job_for(function, peers={peer: peer for peer in peers}, **options)
    if plot is not None:
        check_plot_path(plot)
    interpreter = find_interpreter(python)
    status(f"Python: {interpreter}")
    status("Checking and timing." + (" Compiling takes some seconds for each size." if job.compile else ""))
    with json_on_refusal(as_json):
        report = compare_in(interpreter, job, timeout)
    if as_json:
        print_json({**report.to_dict(), "python": str(interpreter.executable)})
    else:
        print_report(report, console())
    if plot is not None:
        report.save_plot(plot)
        status(f"Plot: {plot}")
    if report.ok:
        suggest_profile()
    sys.exit(0 if report.ok else 1)
