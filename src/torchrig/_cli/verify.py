"""torchrig verify."""

from __future__ import annotations

import sys

import click

from .._findings import to_json
from .._interpreter import find_interpreter
from .._shell import likely_shell
from .._verify import JOINT_CHECKS, LOCAL_CHECKS, TIMEOUT_S
from ._next import print_next, suggest_profile, torchrig
from .common import json_option, print_json, python_option, status, timeout_option


@click.command()
@python_option
@click.option(
    "--only", multiple=True, type=click.Choice([*LOCAL_CHECKS, "extension", *JOINT_CHECKS]), help="Run only this check."
)
@click.option("--extension", is_flag=True, help="Also build a CUDA extension.")
@timeout_option(TIMEOUT_S, "The limit for each check. Default: 300.")
@json_option
def verify(python: str | None, only: tuple[str, ...], extension: bool, timeout: int, as_json: bool) -> None:
    """Prove the stack by running it.

    Under torchrun (`torchrun --nproc-per-node 2 -m torchrig verify`) it also checks an all-reduce,
    and compares the ranks.
    """
    from .._probe import IMPORT_TIMEOUT_S, gather_facts
    from .._verify import local, ranks
    from .._verify.render import check_text, tally
    from .._verify.results import Check

    interpreter, rank = find_interpreter(python), ranks.local_rank()
    if not rank:
        status(f"Python: {interpreter}")
    facts = gather_facts(interpreter, quick=False, timeout_s=min(timeout, 2 * IMPORT_TIMEOUT_S), add_on_imports=False)
    shell = likely_shell(facts.os)
    names = list(dict.fromkeys([*(only or LOCAL_CHECKS), *(["extension"] if extension else [])]))
    checks = []
    for check in local.run_checks(
        [name for name in names if name not in JOINT_CHECKS], interpreter, facts, timeout, rank
    ):
        checks.append(check)
        if rank is None:
            click.echo(check_text(check, shell), err=as_json)
    if rank is None:
        outside = [
            Check(name=name, status="skip", detail="it runs only under torchrun")
            for name in names
            if name in JOINT_CHECKS
        ]
        checks, unprinted = checks + outside, outside
    else:
        checks, connected = ranks.run_across_ranks(checks, interpreter, facts, timeout)
        if rank and connected:  # torchrun would stop the rank that reports as soon as another failed.
            return
        unprinted = checks
    for check in unprinted:
        click.echo(check_text(check, shell), err=as_json)
    if as_json:
        print_json({"python": str(interpreter.executable), "checks": [to_json(check, shell) for check in checks]})
    else:
        click.echo(f"\n{tally(checks)}")
    if any(check.status == "fail" for check in checks):
        print_next("find the broken link", torchrig("doctor", "--for", "build" if "extension" in names else "compile"))
        sys.exit(1)
    suggest_profile()
