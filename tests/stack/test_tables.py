"""The compatibility tables agree with their declarations, and with one another."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from torchrig import _compat
from torchrig._compat import (
    add_ons,
    builds,
    companions,
    conda,
    cuda,
    history,
    limits,
    msvc,
    releases,
    rootless,
    source_builds,
    standards,
    wheel_sources,
)
from torchrig._compat.ascend import AscendSet
from torchrig._compat.conda_names import CondaName
from torchrig._compat.mirrors import Mirror
from torchrig._compat.tables import major_minor, table, version_tuple
from torchrig._compat.ties import Tie

DATA = Path(_compat.__file__).parent / "data"
ROW_TYPES = {
    "ascend": AscendSet,
    "arch-list": limits.ArchListEntry,
    "architectures": releases.WheelCode,
    "capabilities": cuda.Capability,
    "companions": companions.CompanionRange,
    "conda-dependants": conda.CondaDependant,
    "conda-names": CondaName,
    "cuda": cuda.CudaRelease,
    "drivers": cuda.DriverBranches,
    "embedded": cuda.Capability,
    "extension-compilers": standards.OldestCompilers,
    "flash-attn": add_ons.FlashAttnRelease,
    "gpu-families": cuda.GpuFamily,
    "gpus": cuda.GpuName,
    "history-libraries": history.LibraryFiles,
    "history-names": history.ModuleNames,
    "history-symbols": history.SymbolGroup,
    "limits": limits.Limit,
    "mirrors": Mirror,
    "msvc": msvc.StandardLibrary,
    "msvc-toolsets": msvc.Toolset,
    "numpy": add_ons.NumpyRelease,
    "package-builds": builds.KnownPackage,
    "pytorch-builds": builds.PytorchSettings,
    "pytorch-submodules": builds.Submodule,
    "releases": releases.Release,
    "rootless-toolkits": rootless.RootlessToolkit,
    "source-builds": source_builds.SourceBuild,
    "standards": standards.Standard,
    "tensorflow": add_ons.TensorflowSeries,
    "tensorflow-builds": builds.TensorflowSettings,
    "ties": Tie,
    "torch-needs": releases.TorchNeed,
    "torchaudio": companions.LastingAudio,
    "wheel-files": wheel_sources.SeenFiles,
    "wheel-sources": wheel_sources.WheelSource,
    "xformers": add_ons.XformersRelease,
}
CUMULATIVE = ("pytorch-builds", "tensorflow-builds")


@pytest.mark.parametrize("name", sorted(path.stem for path in DATA.glob("*.json")))
def test_a_table_has_sources_a_date_and_rows_of_the_declared_type(name):
    written = json.loads((DATA / f"{name}.json").read_bytes())
    assert written["sources"] and re.fullmatch(r"\d{4}-\d\d-\d\d", written["checked"])
    rows = table(name, ROW_TYPES[name], cumulative=name in CUMULATIVE)
    assert len(rows) == len(written["rows"]) > 0
    assert (
        msgspec.convert([tuple(row) if isinstance(row, tuple) else vars(row) for row in rows], list[ROW_TYPES[name]])
        == rows
    )


def test_the_limits_are_those_that_are_declared():
    assert vars(limits.LIMITS).keys() == limits.Limits.__annotations__.keys()
    assert all(vars(limits.LIMITS).values())


@pytest.mark.parametrize("name", ["torchvision", "torchaudio"])
def test_each_releases_companion_is_paired_with_that_release(name):
    for release in releases.releases():
        series, or_later = companions.torch_series_for(name, version_tuple(getattr(release, name)))
        assert series <= major_minor(release.torch) if or_later else series == major_minor(release.torch)


def test_a_companion_that_the_table_does_not_describe_has_no_pairing():
    assert [companions.torch_series_for("torchvision", version) for version in ((0, 4), (1, 0), (0,))] == [None] * 3


def test_a_cumulative_row_keeps_what_the_one_before_it_says():
    settings = builds.tensorflow_settings("2.10.1")
    assert (settings.bazel, settings.cuda, settings.oldest_gcc) == ("5.1.1", "11.2", 9)
    assert builds.tensorflow_settings("2.7") is None
