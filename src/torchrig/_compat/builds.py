"""How well-known packages, PyTorch and TensorFlow are built from their sources."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TypeVar

from .source_builds import SourceBuild, source_build
from .tables import major_minor, table


@dataclass(frozen=True, kw_only=True)
class KnownPackage:
    """How a package is built. The defaults are those of any package that is not listed."""

    name: str
    imports: list[str] = field(default_factory=list)
    always_cuda: bool = False  # Known before its files are.
    has_cpu_build: bool = False
    requires: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    families_variable: str | None = None  # It takes its targets from this, as in 80;90, not from torch's list.
    job_gib: float | None = None
    long_paths: bool = False
    needs_triton: bool = False
    links_driver: bool = False
    without_cuda: str | None = None  # What to say of a release that has no CUDA code.
    is_listed: bool = False

    @property
    def limits(self) -> SourceBuild:
        return source_build(self.name)


@dataclass(frozen=True, kw_only=True)
class PytorchSettings:
    series: str  # The first to which they apply.
    standard: int
    python: str
    oldest_cuda: str
    newest_cuda: str
    best_cuda: str
    oldest: dict[str, int]
    tested: dict[str, int]
    cmake: str
    windows_setuptools: str
    mkl: str
    libuv: str
    needs_nvtx: bool
    requires: list[str]


@dataclass(frozen=True, kw_only=True)
class Submodule:
    """A folder of PyTorch's third_party, as a build with USE_SYSTEM_LIBS treats it."""

    name: str
    switches: list[str] = field(default_factory=list)  # With any of these off, it is not needed.
    unless_mkl: bool = False
    files: list[str] = field(default_factory=list)  # Of the system's copy, if that is used instead.
    apt: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TensorflowSettings:
    series: str  # The first to which they apply.
    python: list[str]
    bazel: str | None
    cuda: str
    cudnn: str
    clang: int | None
    windows_clang: int | None
    windows_gpu: bool
    own_python: bool
    own_cuda: bool
    own_compiler: bool
    target: str
    pywrap: bool
    oldest_gcc: int
    oldest_msvc: int
    tested_msvc: int
    standard: int
    needs_keras_preprocessing: bool
    runs_with: list[str]


_Settings = TypeVar("_Settings", PytorchSettings, TensorflowSettings)


def known_package(name: str) -> KnownPackage:
    listed = (replace(row, is_listed=True) for row in table("package-builds", KnownPackage) if row.name == name)
    return next(listed, KnownPackage(name=name))


def pytorch_settings(version: str) -> PytorchSettings | None:
    """Give what this PyTorch's source needs. None for a version before the table's first."""
    return _settings_for(_pytorch(), version)


def pytorch_submodules() -> list[Submodule]:
    return table("pytorch-submodules", Submodule)


def tensorflow_settings(version: str) -> TensorflowSettings | None:
    """Give what this TensorFlow was tested with. None for a version before the table's first."""
    return _settings_for(_tensorflow(), version)


def first_series(framework: str) -> str:
    """Give the oldest series of `pytorch` or `tensorflow` that the tables describe."""
    return _pytorch()[0].series if framework == "pytorch" else _tensorflow()[0].series


def _pytorch() -> list[PytorchSettings]:
    return table("pytorch-builds", PytorchSettings, cumulative=True)


def _tensorflow() -> list[TensorflowSettings]:
    return table("tensorflow-builds", TensorflowSettings, cumulative=True)


def _settings_for(rows: list[_Settings], version: str) -> _Settings | None:
    return next((row for row in reversed(rows) if major_minor(row.series) <= major_minor(version)), None)
