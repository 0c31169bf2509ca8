"""torchrig cache."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from .._format import size_text
from ..errors import InputError
from ._installing import confirm, consent_options
from ._next import print_next, torchrig
from .common import json_on_refusal, json_option, print_json

if TYPE_CHECKING:
    from .._install.caches import Cache


@click.command()
@click.option("--clear", "clearing", is_flag=True, help="Remove the cached code. It is compiled again when needed.")
@click.option("--only", multiple=True, type=click.Choice(["triton", "inductor", "extensions"]), help="Only this cache.")
@consent_options
@json_option
def cache(clearing: bool, only: tuple[str, ...], yes: bool, dry_run: bool, as_json: bool) -> None:
    """Show or clear the Triton, Inductor and extension caches."""
    from .._install.caches import clear
    from .._terminal import strip_controls

    if (yes or dry_run) and not clearing:
        raise InputError("--yes and --dry-run go only with --clear")
    caches = _chosen(only)
    for found in caches:
        click.echo(strip_controls(_line(found)), err=as_json)
    stuck, freed = [], 0
    if clearing and not dry_run and any(found.entries for found in caches):
        with json_on_refusal(as_json):
            confirm("Clear these? Stop any program that is compiling first.", yes)
        stuck = [path for found in caches for path in clear(found)]
        freed = max(0, _total_bytes(caches) - _total_bytes(_chosen(only)))
        click.echo(f"Freed {size_text(freed)}.", err=as_json)
    if stuck:
        click.echo(strip_controls(f"{len(stuck)} item(s) are in use or protected, such as {stuck[0]}"), err=True)
    if as_json:
        listed = [{"name": found.name, "path": str(found.path), "bytes": found.n_bytes} for found in caches]
        print_json({"caches": listed, "freed_bytes": freed, "not_removed": list(map(str, stuck))})
    if stuck or (any(found.entries for found in caches) and (dry_run or not clearing)):
        print_next("clear them, if they are damaged or too large", torchrig("cache", "--clear", keep=("only",)))
    else:
        print_next("see that compiling works", torchrig("verify", "--only", "compile"))
    sys.exit(1 if stuck else 0)


def _chosen(only: tuple[str, ...]) -> list[Cache]:
    from .._install.caches import find_caches

    return [found for found in find_caches() if not only or found.name in only]


def _total_bytes(caches: list[Cache]) -> int:
    return sum(found.n_bytes for found in caches)


def _line(found: Cache) -> str:
    moved = f" ({found.set_by})" if found.set_by else ""
    others = f"; {len(found.foreign)} other item(s) there are not the cache's, and stay" if found.foreign else ""
    return f"{found.name:<11}{size_text(found.n_bytes):>10}  {found.path}{moved}{others}"
