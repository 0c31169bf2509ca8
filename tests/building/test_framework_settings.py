"""What the frameworks' recipes make of a checkout and the user's variables, with nothing run."""

from dataclasses import replace

import pytest
from machines import machine as facts_of

from torchrig._build.frameworks import system_libraries
from torchrig._build.frameworks.checkout import recognise
from torchrig._build.frameworks.pytorch import pytorch_recipe
from torchrig._build.frameworks.tensorflow import tensorflow_recipe
from torchrig._build.recipe import BuildOptions
from torchrig._build.requirements import VisiblePackages
from torchrig._toolchain.machine import machine_of

SYSTEM = {"USE_SYSTEM_LIBS": "1"}


def recipe_of(folder, variables, system="linux", **more):
    facts = replace(facts_of(system=system, gpus=()), distribution="debian")
    machine, checkout = replace(machine_of(facts), variables=variables, **more), recognise(folder)
    plan = pytorch_recipe if checkout.kind == "pytorch" else tensorflow_recipe
    return plan(checkout, machine, VisiblePackages({}, {}), BuildOptions(output=folder), folder)


def found(recipe, cause):
    return next((each for each in recipe.findings if each.id == cause), None)


@pytest.fixture
def archive(tmp_path, stand_in, monkeypatch):
    """Makes a PyTorch with these submodules empty, on a system with no libraries."""
    monkeypatch.setattr(system_libraries, "SYSTEM_PREFIXES", ())

    def make(*empty):
        modules = "".join(f"\tpath = third_party/{name}\n" for name in empty)
        folder = stand_in.write(stand_in.pytorch(tmp_path / "pytorch", "1.13.1"), {".gitmodules": modules})
        for name in empty:
            (folder / "third_party" / name).mkdir()
        return folder

    return make


@pytest.mark.parametrize(
    ("empty", "variables", "named"),
    [
        (["cpuinfo", "sleef", "ios-cmake", "googletest", "cutlass", "pocketfft"], SYSTEM, None),
        (["cpuinfo"], {}, "cpuinfo"),
        (["cpuinfo"], {"USE_SYSTEM_LIBS": "0"}, "cpuinfo"),
        (["cpuinfo", "fmt", "kineto"], SYSTEM | {"USE_KINETO": "0"}, ": fmt, kineto"),
        (["pocketfft"], SYSTEM | {"BLAS": "OpenBLAS"}, ": pocketfft"),
        (["fbgemm", "tensorpipe"], SYSTEM | {"USE_DISTRIBUTED": "OFF"}, ": fbgemm"),
        (["fbgemm", "tensorpipe"], SYSTEM | {"USE_FBGEMM": "0", "USE_TENSORPIPE": "0"}, None),
    ],
)
def test_only_the_empty_submodules_that_the_build_needs_stop_it(archive, empty, variables, named):
    fault = found(recipe_of(archive(*empty), variables), "git-submodules-missing")
    assert fault is None if named is None else (fault.severity == "error" and named in fault.seen)


def test_a_submodule_whose_folder_is_gone_is_missing_too(archive, stand_in):
    folder = stand_in.write(archive(), {"cmake/Dependencies.cmake": "add_subdirectory(${ROOT}/third_party/fmt)"})
    assert found(recipe_of(folder, SYSTEM), "git-submodules-missing").seen.endswith(": fmt")


def test_an_optional_submodule_comes_with_its_switch(archive):
    folder = archive("fbgemm", "ideep")
    assert "set USE_FBGEMM=0 USE_MKLDNN=0." in found(recipe_of(folder, SYSTEM), "git-submodules-missing").fix.text
    assert found(recipe_of(folder, SYSTEM, "windows"), "git-submodules-missing").severity == "warning"


def test_the_systems_missing_libraries_are_listed_at_once(archive, stand_in, tmp_path):
    folder = archive("cpuinfo", "XNNPACK", "gloo", "protobuf")
    prefix = stand_in.write(
        tmp_path / "prefix", {"lib/x86_64-linux-gnu/libcpuinfo.so": "", "include/pybind11/pybind11.h": ""}
    )
    variables = SYSTEM | {"USE_XNNPACK": "0", "USE_DISTRIBUTED": "0", "CMAKE_PREFIX_PATH": str(prefix)}
    commands = found(recipe_of(folder, variables), "pytorch-library-missing").fix.commands
    assert commands == [["sudo", "apt-get", "install", "libprotobuf-dev", "protobuf-compiler", "libxnnpack-dev"]]
    stand_in.write(prefix, {"lib/libXNNPACK.a": "", "include/google/protobuf/message.h": ""})
    assert found(recipe_of(folder, variables), "pytorch-library-missing") is None


def test_the_systems_protobuf_is_not_patched(archive):
    folder = archive()
    assert recipe_of(folder, SYSTEM).variables["BUILD_CUSTOM_PROTOBUF"] == "0"
    assert "BUILD_CUSTOM_PROTOBUF" not in recipe_of(folder, {}).variables


@pytest.mark.parametrize(
    ("variables", "is_afresh"),
    [
        ({}, False),
        ({"CMAKE_BUILD_TYPE": "Release", "BLAS": "MKL", "DEBUG": "1"}, False),
        ({"DEBUG": "1"}, True),
        ({"BLAS": "OpenBLAS"}, True),
        (SYSTEM, True),
    ],
)
def test_a_choice_that_cmake_would_ignore_configures_afresh(archive, stand_in, variables, is_afresh):
    cache = "CMAKE_BUILD_TYPE:STRING=Release\nBLAS:STRING=MKL\nBUILD_CUSTOM_PROTOBUF:BOOL=ON\n"
    folder = stand_in.write(archive(), {"build/CMakeCache.txt": cache})
    assert ("--cmake" in recipe_of(folder, variables).steps[-1].command) == is_afresh


def test_a_resumed_build_counts_each_object_once_and_no_header(archive, stand_in):
    log = "".join(f"0\t1\t2\t{name}\thash\n" for name in ("ops/abs.h", "a.cpp.o", "b c.obj", "a.cpp.o"))
    recipe = recipe_of(stand_in.write(archive(), {"build/.ninja_log": f"# ninja log v5\n{log}"}), {})
    assert "where 2 files have been compiled" in recipe.notes[-1]


@pytest.mark.parametrize(
    ("system", "has_avx2", "given", "flags"),
    [
        ("linux", True, {}, "-Wno-sign-compare -mavx2 -mfma"),
        ("linux", False, {}, "-Wno-sign-compare"),
        ("windows", True, {}, "/arch:AVX2"),
        ("windows", False, {}, "/arch:AVX"),
        ("linux", True, {"CC_OPT_FLAGS": "-march=native"}, "-march=native"),
    ],
)
def test_tensorflow_gets_avx2_where_the_machine_has_it(tmp_path, stand_in, system, has_avx2, given, flags):
    recipe = recipe_of(stand_in.tensorflow(tmp_path, "2.10.1", "5.1.1"), given, system, has_avx2=has_avx2)
    assert recipe.variables["CC_OPT_FLAGS"] == flags
    assert any("AVX2" in note for note in recipe.notes) == ("avx2" in flags.lower())
