"""torchrig new."""

from __future__ import annotations

import os
from pathlib import Path

import click

from ._next import print_next, torchrig
from .common import json_option, print_json


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--name", metavar="NAME", help="The package's name. Default: the folder's.")
@json_option
def new(folder: str, name: str | None, as_json: bool) -> None:
    """Write an extension project: a C++ and CUDA operator, with its tests."""
    from .._build.extension.scaffold import package_name, write_project

    path = Path(os.path.abspath(os.path.expanduser(folder)))
    name = package_name(path.name if name is None else name)
    files = write_project(path, name)
    if as_json:
        print_json({"folder": str(path), "name": name, "files": files})
        return
    click.echo(f"Wrote the package {name} to {path}:")
    click.echo("\n".join(f"  {file}" for file in files))
    commands = (torchrig("build", str(path)), ["python", "-m", "pytest", str(path)])
    print_next("build it, with CUDA if torch and a toolkit allow, and test it", *commands)
