"""The commands with which the system's own package manager installs a compiler or a library."""

from __future__ import annotations

from .._facts import Facts
from .._shell import Command

_PACKAGE_MANAGERS = {
    "debian": ["apt-get", "install"],
    "ubuntu": ["apt-get", "install"],
    "fedora": ["dnf", "install"],
    "rhel": ["dnf", "install"],
    "suse": ["zypper", "install"],
    "arch": ["pacman", "-S"],
}
BUILD_TOOLS: Command = [
    *("winget", "install", "--id", "Microsoft.VisualStudio.2022.BuildTools", "--override"),
    "--passive --wait --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended",
]


def system_install(facts: Facts, **packages: str) -> list[Command]:
    """Give this Linux distribution's command, from the packages' names for `apt`, `dnf`, `zypper` and `pacman`."""
    for family in (facts.distribution or "").split():
        manager = _PACKAGE_MANAGERS.get(family)
        if manager and (package := packages.get(manager[0].removesuffix("-get"))):
            return [["sudo", *manager, *package.split()]]
    return []
