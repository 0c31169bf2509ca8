"""torchrig demo: the whole product, from a bare environment to one page."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path

import click

from .._facts import Driver, Facts
from .._findings import Finding, blockers
from .._interpreter import Interpreter, find_interpreter
from .._shell import likely_shell
from .._terminal import strip_controls
from ..errors import TorchrigError
from ._installing import Terminal
from ._next import suggest_profile
from .common import json_on_refusal, json_option, output_option, print_json, python_option, status

_SUBJECT = "The program trains a text classifier of BERT-Tiny's size on the {}, with default torch.compile and AdamW."
_CURED = ("locale-not-utf8", "space-in-torch-path")  # The demo's runs work around these.


@click.command()
@python_option
@output_option
@click.option("--cpu", is_flag=True, help="Use the CPU, even beside a GPU.")
@click.option("--yes", is_flag=True, help="Install torch, if there is none, without asking.")
@click.option("--dry-run", is_flag=True, help="Check the stack and show what would be installed, then stop.")
@click.option("--install-only", is_flag=True, help="Stop once the environment has a torch.")
@click.option("--kernels-only", is_flag=True, help="Only compare the kernels: do not profile or optimize.")
@click.option(
    "--budget",
    type=click.IntRange(1, 10**6),
    default=150,
    metavar="SECONDS",
    help="Optimize for this long at most. Default: 150.",
)
@json_option
def demo(
    python: str | None,
    output: Path,
    cpu: bool,
    yes: bool,
    dry_run: bool,
    install_only: bool,
    kernels_only: bool,
    budget: int,
    as_json: bool,
) -> None:
    """Check the stack, then profile, optimize and compare a small built-in model.

    It takes a few minutes, and ends with one page to open. An environment that has no torch gets the release that
    torchrig is tested with, built for this GPU and driver.
    """
    from .._install.first_torch import install_first_torch, resume_install

    interpreter, screen = find_interpreter(python), Terminal(yes, as_json)
    with json_on_refusal(as_json):
        facts = _examine(interpreter, cpu)
        if resume_install(interpreter, facts, screen, dry_run=dry_run):
            facts = _examine(interpreter, cpu)
        if facts.torch is None:
            # Anything else that is missing is named before a download of gigabytes, not after it.
            _stop_for([found for found in _findings(facts) if found.id != "torch-missing"], facts, install_only)
            install_first_torch(interpreter, facts, screen, dry_run=dry_run)
            if dry_run:
                return
            facts = _examine(interpreter, cpu)
        if install_only:
            return
        _stop_for(_findings(facts), facts, install_only=False)
        if not dry_run:
            sys.exit(_take_tour(interpreter, facts, output, None if kernels_only else budget, as_json))


def _take_tour(interpreter: Interpreter, facts: Facts, output: Path, budget_s: int | None, as_json: bool) -> int:
    """Return the exit code. Without a budget, only the kernels are compared."""
    from .._reports.overview import reserve_page, write_page
    from .._reports.sharing import nameless_path
    from .._target.observation import OWN_PROGRAM_VARIABLE
    from ._tour import Tour, copy_program

    os.environ[OWN_PROGRAM_VARIABLE] = "1"
    has_gpu = facts.gpus and facts.torch and facts.torch.cuda_available
    subject = _SUBJECT.format("GPU" if has_gpu else "CPU")
    status(f"\n{subject}")
    with reserve_page(output) as (page, folder):
        tour = Tour(interpreter, [str(copy_program(folder)), "cuda" if has_gpu else "cpu"], output, as_json)
        tour.describe_stack(facts, _findings(facts))
        if budget_s is not None:
            tour.profile()
            tour.optimize(budget_s)
        tour.compare()
        write_page(page, "A small model on this machine", subject, tour.sections)
    if as_json:
        print_json({**tour.fields, "page": nameless_path(str(page))})
        return tour.exit_code
    click.secho("\n== In short ==", bold=True)
    for section in tour.sections[1:]:
        click.echo(strip_controls(section.answer))
    suggest_profile()
    click.echo(f"\nOpen this page for all of it:\n  {click.style(nameless_path(str(page)), bold=True)}")
    return tour.exit_code


def _examine(interpreter: Interpreter, cpu: bool) -> Facts:
    from .._probe import gather_facts
    from .._probe.msvc import developer_environment

    facts = gather_facts(interpreter, quick=False)
    studio = next((studio for studio in facts.visual_studios or [] if studio.toolsets), None)
    if studio and facts.tools["c++"].state == "absent" and (cpu or not facts.gpus):
        status(f"Using the compiler of {studio.name}, for this run only.")
        os.environ.update(developer_environment(studio))
        facts = gather_facts(interpreter, quick=False)
    return replace(facts, gpus=[], driver=Driver(), jetson=None, other_gpus=None) if cpu else facts


def _findings(facts: Facts) -> list[Finding]:
    from .._diagnose.rules import diagnose

    return [found for found in diagnose(facts, "compile") if found.affects != ["build"] and found.id not in _CURED]


def _stop_for(findings: list[Finding], facts: Facts, install_only: bool) -> None:
    from .._diagnose.render import stack_text

    status(stack_text(facts, findings, likely_shell(facts.os)))
    if blocking := blockers(findings, "run" if install_only else "compile"):
        about_gpu = any(found.id.startswith(("driver", "gpu", "triton", "torch-cpu")) for found in blocking)
        way_out = ", or add --cpu to leave the GPU out" if about_gpu else ""
        raise TorchrigError(f"fix what is listed above, then run this again{way_out}")
