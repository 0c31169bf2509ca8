"""What is to be built: a folder, read without running any of it, or a requirement, which pip turns into one."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..._files import write_atomically
from ..._packages.metadata import parse_metadata
from ..._privacy import public_url
from ..._project.pyproject import read_project
from ..._text import read_small_text
from ...errors import InputError
from ..requirements import for_pip
from ..script import Changes, Step

MAX_BYTES = 1 << 22  # For setup.py, pyproject.toml and the like.
_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_NOT_SOURCE = ("build", "dist", "node_modules", "site-packages")


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    folder: Path | None = None
    requirement: str | None = None  # What pip is to fetch, or has fetched.
    version: str | None = None  # As a source archive states it.
    script: str = ""  # Its setup.py.
    build_requires: list[str] = field(default_factory=list)
    has_cuda: bool | None = None  # None until its files are there.

    @property
    def is_bare_name(self) -> bool:
        """Whether the requirement is a name alone.

        Then a folder may have been meant, and the index may have a stranger's package of that name.
        """
        return re.fullmatch(r"[\w.-]+", self.requirement or "") is not None


def find_source(given: str) -> Source:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if given and os.path.isdir(path):
        return Source(name=path.name, folder=path)
    if given.lower().endswith(".whl"):
        raise InputError(f"{given} is built already; install it with pip")
    if os.path.isfile(path):
        if path.name in ("setup.py", "pyproject.toml"):
            return Source(name=path.parent.name, folder=path.parent)
        if not path.name.lower().endswith(_ARCHIVES):
            raise InputError(f"{given} is not a source archive ({', '.join(_ARCHIVES)}); name the project's folder")
        return Source(name=_name_in(path.name), requirement=for_pip(path))
    if re.match(r"[a-z+]{3,}://\S+$", given):
        is_repository = re.fullmatch(r"https://(github|gitlab)\.com/[^/]+/[^/]+/?|https?://.*\.git", given)
        last = re.sub(r"[#?].*|(?<=[^/])@[^/@]*$", "", public_url(given)).rstrip("/").rpartition("/")[2]
        return Source(name=_name_in(last), requirement=f"git+{given}" if is_repository else given)
    try:
        if given.lower().endswith(_ARCHIVES) and "@" not in given:
            raise InvalidRequirement
        source = Source(name=canonicalize_name(Requirement(given).name), requirement=given)
    except InvalidRequirement:
        raise InputError(f"{given!r} does not exist, and is not a requirement such as torch-scatter==2.1.2") from None
    if source.is_bare_name and stated_name(Path()) == source.name:
        raise InputError(f'this folder is {given}: give "." to build it, or "{given}>=0" for the one on the index')
    return source


def _name_in(file_name: str) -> str:
    return canonicalize_name(re.split(r"-\d|\.(?:git|tar|tgz|zip)\b", file_name)[0]) or "source"


def read_folder(folder: Path, fetched: Source | None = None) -> Source:
    if not any((folder / name).is_file() for name in ("setup.py", "pyproject.toml")):
        raise InputError(f"{folder} has no setup.py or pyproject.toml; `torchrig new` writes a project")
    metadata = parse_metadata(read_optional(folder / "PKG-INFO"))
    requires = read_project(folder).build_requires
    return Source(
        name=stated_name(folder) or canonicalize_name((fetched or folder).name),
        folder=folder,
        requirement=fetched.requirement if fetched else None,
        version=metadata.version if metadata else None,
        script=read_optional(folder / "setup.py"),
        build_requires=["setuptools"] if requires is None else requires,
        has_cuda=_has_cuda_files(folder),
    )


def stated_name(folder: Path) -> str | None:
    """The name that the project in a folder gives itself, where that can be read."""
    try:
        project = read_project(folder)
    except InputError:  # It is reported if the folder is the one to build.
        return None
    patterns = {
        "setup.py": r"""^PACKAGE_NAME *= *['"]([\w.-]+)['"]|\bsetup\((?:[^()]*?\s)?name *= *['"]([\w.-]+)['"]""",
        "setup.cfg": r"^name *= *([\w.-]+)",
    }
    found = (re.search(pattern, read_optional(folder / name), re.MULTILINE) for name, pattern in patterns.items())
    metadata = parse_metadata(read_optional(folder / "PKG-INFO"))
    name = project.name or (metadata and metadata.name)
    name = name or next((match[match.lastindex or 0] for match in found if match), None)
    return canonicalize_name(str(name)) if name else None


def read_optional(path: Path) -> str:
    return read_small_text(str(path), MAX_BYTES) if path.is_file() else ""


def _has_cuda_files(folder: Path) -> bool:
    for _, folders, files in os.walk(folder):
        if any(name.endswith(".cu") for name in files):
            return True
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE]
    return False


def empty_submodules(folder: Path) -> list[str]:
    paths = re.findall(r"^\s*path\s*=\s*(.+?)\s*$", read_optional(folder / ".gitmodules"), re.MULTILINE)
    return [path for path in paths if is_empty(folder / path)]


def is_empty(submodule: Path) -> bool:
    return not any(entry.name != ".git" for entry in submodule.glob("*"))


def fetch_folder(source: Source, output: Path) -> Path:
    """Name the folder for a requirement's source.

    The same for the same requirement, so that a build which was cut short finds its objects again.
    """
    requirement = source.requirement or ""
    archive = url2pathname(urlsplit(requirement).path) if requirement.startswith("file:") else requirement
    changed = os.stat(archive).st_mtime_ns if os.path.isfile(archive) else 0
    return output / f"source-{hashlib.sha256(os.fsencode(f'{requirement} {changed}')).hexdigest()[:8]}"


def prepare_fetch(python: str, requirement: str, scratch: Path) -> tuple[Step, Changes]:
    """The step after which pip has left the unpacked source in `scratch`, and the variables that it needs."""
    options = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation", "--no-clean", "--no-input"]
    variables: Changes = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch))
    asked = [requirement]
    if public_url(requirement) != requirement:  # Every user of a machine can read a program's arguments.
        write_atomically(scratch / "requirement.txt", b"${TORCHRIG_REQUIREMENT}\n")
        variables["TORCHRIG_REQUIREMENT"], asked = requirement, ["--requirement", str(scratch / "requirement.txt")]
    command = [python, "-m", "pip", "download", *options, "--dest", str(scratch), *asked]
    return Step("Fetching the source", command), variables


def forget_credentials(clone: Path) -> None:
    """Take the password out of the addresses that git has recorded for a clone and its submodules."""
    for config in filter(Path.is_file, [clone / ".git" / "config", *clone.glob(".git/modules/**/config")]):
        text = config.read_bytes().decode(errors="surrogateescape")
        write_atomically(config, public_url(text).encode(errors="surrogateescape"))


def unpacked_in(scratch: Path) -> Path | None:
    """Find the source that pip has unpacked.

    pip also runs setup.py, which can fail for want of what is yet to be installed. The source is whole by then.
    """
    folders = [*scratch.glob("pip-req-build-*"), *scratch.glob("pip-download-*/*")]
    return max(
        (candidate for candidate in folders if any(candidate.glob("*"))),
        key=lambda candidate: candidate.stat().st_mtime,
        default=None,
    )


def subdirectory(requirement: str) -> str:
    found = re.search(r"[#&]subdirectory=([^&\s]+)", requirement)
    return found[1] if found else ""
