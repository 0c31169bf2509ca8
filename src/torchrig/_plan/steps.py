"""A plan as things to do: the commands that install it, and what the system must have first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from .._compat import cuda
from .._compat.names import INDEX
from .._compat.tables import version_tuple
from .._facts import Facts
from .._files import local_path
from .._findings import Fix, PackageChanges
from .._shell import Command
from .commands import in_new_environment, install_commands, pip_command, replaced_from_conda
from .companions import PlannedPackage
from .prebuilt import listing_commands
from .stack import Plan

_FOR_PIP = ("pypi", "pytorch", "url")


def plan_commands(facts: Facts, plan: Plan) -> list[Command]:
    """Write the plan for pip. It goes into a new environment where the system or conda owns what it would replace."""
    create = []
    is_private = facts.python.is_private and facts.torch is None  # No program of the user's would see a torch there.
    if facts.python.externally_managed or is_private or conda_packages_in_the_way(facts, plan):
        command, facts = in_new_environment(facts)
        create = [command]
    builds = [build_command(facts, pick) for pick in plan.to_build]
    listed = [command for pick in plan.picks if pick.source == "listing" for command in listing_commands(facts, pick)]
    return [
        *create,
        *install_commands(facts, _plan_changes(facts, plan)),
        *listed,
        *_project_commands(facts, plan),
        *builds,
    ]


def _project_commands(facts: Facts, plan: Plan) -> Iterator[Command]:
    """Write the other packages' commands. Each names the planned builds again, so that pip cannot replace them."""
    if plan.project is None:
        return
    builds = [pick.build for pick in plan.picks if pick.build]
    held = [pick.requirement for pick in plan.picks if pick.build or pick.name == "numpy"]
    places = [word for place in plan.project.rest.locations for word in (f"--{place.kind}", place.url)]
    if not builds[0].on_pypi:  # For a companion that another package brings in.
        places += ["--extra-index-url", INDEX.format(variant=plan.choice.variant)]
    if (rest := plan.project.rest).conda:
        prefix = ["--prefix", facts.python.prefix] if facts.python.prefix else []
        yield [
            "conda",
            "install",
            *prefix,
            *(f"--channel={name}" for name in rest.channels),
            *(need.spec for need in rest.conda),
        ]
    if wheels := plan.project.with_torch:
        yield pip_command(facts, "install", *(need.requirement for need in wheels), *held, *places)
    for need in plan.project.after_torch:
        words = need.line.split(" ", 1) if need.line.startswith("-e ") else [need.line]
        yield pip_command(facts, "install", *words, *(["--no-deps"] if need.is_expanded else [*held, *places]))


def conda_packages_in_the_way(facts: Facts, plan: Plan) -> list[str]:
    """Name those that the plan would replace. conda's torch always counts, since no wheel is built to go with it."""
    replaced = ("torch", *(pick.name for pick in plan.to_build))
    return replaced_from_conda(facts, replace(_plan_changes(facts, plan), reinstall=replaced))


def by_hand_notes(plan: Plan) -> list[str]:
    """Say what of a project's files the commands have no words for."""
    rest = plan.project.rest if plan.project else None
    has_more = rest and (
        any(need.origin.line for need in rest.constraints) or any(need.hashes for need in rest.packages)
    )
    return ["The commands leave out the files' hashes and constraints. setup holds to them."] if has_more else []


def conda_notes(facts: Facts, plan: Plan) -> list[str]:
    names = " and ".join(conda_packages_in_the_way(facts, plan))
    text = (
        f"conda installed this environment's {names}, which no wheel may replace, so the commands make a new one. "
        "`torchrig setup` on this environment changes them through conda instead."
    )
    return [text] if names else []


def _plan_changes(facts: Facts, plan: Plan) -> PackageChanges:
    tritons = tuple(name for name in facts.packages or {} if "triton" in name)
    has_another_triton = any("triton" in pick.name and set(tritons) - {pick.name} for pick in plan.picks)
    return PackageChanges(
        wheels=tuple(pick.build for pick in plan.picks if pick.build),
        requirements=tuple(pick.requirement for pick in plan.picks if not pick.build and pick.source in _FOR_PIP),
        remove=tritons if has_another_triton else (),  # They all own the folder `triton`.
    )


def build_command(facts: Facts, pick: PlannedPackage) -> Command:
    target = ["--python", facts.python.executable] if facts.python.executable else []
    source = pick.requirement.rpartition(" @ ")[2]
    folder = local_path(source) if source.startswith("file:") else None
    return ["torchrig", "build", str(folder or source), *target]


def build_prerequisites(facts: Facts, plan: Plan) -> list[Fix]:
    """List what the plan's builds need, for a machine whose tools have not been examined."""
    if not plan.to_build or plan.choice.cuda is None:
        return []
    from .._toolchain.advice import install_toolkit  # Most plans have no build, and start sooner without this.
    from .._toolchain.system_packages import BUILD_TOOLS, system_install

    capabilities = [gpu.capability for gpu in facts.gpus if gpu.capability]
    version = cuda.oldest_toolkit_for(plan.choice.cuda, capabilities) or plan.choice.cuda
    linux = replace(facts, distribution=facts.distribution or "ubuntu")
    compiler = system_install(linux, apt="build-essential", dnf="gcc-c++", zypper="gcc-c++", pacman="gcc")
    toolkit = install_toolkit(linux, version)
    return [
        Fix("To build, a C++ compiler is needed.", [BUILD_TOOLS] if facts.os == "windows" else compiler),
        replace(toolkit, text=f"To build, a CUDA {version_tuple(version)[0]} toolkit is needed. {toolkit.text}"),
    ]
