"""`build` on stand-in checkouts of PyTorch and TensorFlow. The Windows halves are in tests/windows."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from machines import machine as facts_of
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from torchrig._build.frameworks.checkout import recognise
from torchrig._build.frameworks.pipeline import torchvision_requirement
from torchrig._build.frameworks.pytorch import pytorch_recipe
from torchrig._build.frameworks.sharing import conflicts
from torchrig._build.frameworks.tensorflow import tensorflow_recipe
from torchrig._build.recipe import BuildOptions
from torchrig._build.requirements import VisiblePackages
from torchrig._toolchain.machine import machine_of
from torchrig.errors import InputError

RTX_4090 = "NVIDIA GeForce RTX 4090, 8.9, 560.35, 24564 MiB"
OLD_TENSORFLOWS_NEEDS = ("keras-preprocessing", "opt-einsum", "packaging", "requests", "six", "wheel")


@pytest.fixture
def shop(shop, stand_in):
    shop.borrow("numpy")
    shop.program("bazel", f'exec "{sys.executable}" "{stand_in.HERE / "bazel.py"}" "$@"')
    stand_in.write(shop.folder, {"include/mkl.h": ""})
    return shop


def with_numpy_1(shop):
    """By its record only: the checks run the real one."""
    next(shop.site.glob("numpy-*.dist-info")).unlink()
    shop.package("numpy", "1.26.4", module="unused")


def called(checkout):
    return json.loads((checkout / "called.json").read_text())


def git(folder, *words):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "protocol.file.allow=always"]
    return subprocess.run([*command, *words], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(folder, *words)
    return folder


def problems(done):
    return [each["id"] for each in done.json["findings"] if each["severity"] == "error"]


@pytest.mark.slow
def test_pytorch_by_setup_py_with_cuda_submodules_and_torchvision(shop, stand_in):
    shop.real("git")
    shop.gpus(RTX_4090)
    shop.torch("2.5.1+cpu", None)
    (shop.site / "torch-2.5.1.dist-info/RECORD").write_text(
        "torch-2.5.1.dist-info/METADATA,,\ntorch-2.5.1.dist-info/RECORD,,\n"
    )
    shop.program("sccache", "")
    home = shop.toolkit("12.4", cudnn="9.1.0")
    stand_in.write(home, {"magma/include/magma.h": ""})
    origin = stand_in.pytorch(shop.root / "origin", "2.6.0a0")
    commit(shutil.move(origin / "third_party/pybind11", shop.root / "pybind11"))
    git(origin, "init")
    git(origin, "submodule", "add", "../pybind11", "third_party/pybind11")
    git(shop.root, "clone", commit(origin), "py torch")
    vision = {"setup.py": "import setuptools; setuptools.setup(name='torchvision', packages=['torchvision'])"}
    git(commit(stand_in.write(shop.root / "vision", vision | {"torchvision/__init__.py": ""})), "tag", "v0.21.0")
    settings = '[protocol "file"]\nallow = always\n'
    settings += f'[url "{shop.root / "vision"}"]\ninsteadOf = https://github.com/pytorch/vision\n'
    (shop.root / "gitconfig").write_text(settings)

    env = {"GIT_CONFIG_GLOBAL": shop.root / "gitconfig", "GIT_ALLOW_PROTOCOL": "file"}
    done = shop.run("build", "py torch", "--yes", "--torchvision", "--json", env=env)
    assert done.returncode == 0, done.stderr
    used = called(shop.root / "py torch")["variables"]
    expected = {"USE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": "8.9", "CMAKE_GENERATOR": "Ninja", "BUILD_TEST": "0"}
    expected |= {"CUDNN_LIB_DIR": f"{home}/lib64", "MAGMA_HOME": f"{home}/magma", "CUDAHOSTCXX": f"{shop.bin}/g++"}
    expected |= {"CMAKE_INCLUDE_PATH": f"{shop.folder}/include", "CMAKE_CUDA_COMPILER_LAUNCHER": f"{shop.bin}/sccache"}
    assert {name: used[name] for name in expected} == expected
    assert [each.name for each in shop.site.glob("torch-*")] == ["torch-2.6.0a0.dist-info"]
    assert done.json["checks"][-1] == "torchvision imports beside torch 2.6.0a0"
    assert Path(done.json["torchvision"]).is_file()


@pytest.mark.slow
def test_current_pytorch_resumes_after_an_interruption(shop, stand_in):
    checkout = stand_in.pytorch(shop.root / "pytorch", "2.14.0a0")
    (checkout / "pause").touch()
    command = [sys.executable, "-m", "torchrig", "build", checkout, "--python", shop.folder, "--yes"]
    with subprocess.Popen(command, cwd=shop.root, env=os.environ | shop.env, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not ((checkout / "paused").exists() and (checkout / "paused").read_text()):
            time.sleep(0.05)
        compiler = next(each for each in psutil.Process(process.pid).children(recursive=True) if not each.children())
        process.terminate()
        assert (b"interrupted" in process.stderr.read(), process.wait()) == (True, 143)
    assert not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE
    (checkout / "pause").unlink()

    done = shop.run("build", checkout, "--yes")
    log = max(shop.root.glob("dist/*/build.log"), key=os.path.getmtime).read_text()
    assert "torchrig verify --python" in done.stdout.partition("Next, ")[2]
    assert (done.returncode, "[2/4]" in log, "[3/4]" in log, shop.has("torch")) == (0, False, True, True)
    assert "2 files have been compiled" in done.stderr
    assert "torchrig build 'torchvision @ git+https://github.com/pytorch/vision@v0.29.0'" in done.stderr


@pytest.mark.slow
def test_a_wheel_that_lost_its_cuda_does_not_replace_torch(shop, stand_in):
    shop.gpus(RTX_4090)
    shop.toolkit("12.4")
    shop.torch("2.5.1+cpu", None)
    checkout = stand_in.pytorch(shop.root / "pytorch", "2.6.0a0")
    stand_in.write(checkout, {"no-cuda": "", "build/CMakeCache.txt": "USE_CUDA:BOOL=OFF\n"})
    done = shop.run("build", checkout, "--yes", "--json")
    assert "--cmake" in called(checkout)["arguments"]  # The earlier build was for the CPU.
    assert (done.returncode, "without CUDA" in done.json["reason"], Path(done.json["wheel"]).is_file()) == (
        1,
        True,
        True,
    )
    assert [each.name for each in shop.site.glob("torch-*")] == ["torch-2.5.1.dist-info"]


@pytest.mark.slow
def test_all_that_an_old_pytorch_lacks_is_listed_at_once(shop, stand_in):
    shop.gpus(RTX_4090)
    shop.toolkit("12.4")
    shop.program("cmake", "echo cmake version 4.1.0")
    (shop.folder / "include/mkl.h").unlink()
    checkout = stand_in.pytorch(shop.root / "pytorch", "1.10.2")
    stand_in.write(checkout, {"tools/setup_helpers/cmake.py": "from setuptools import distutils"})
    (checkout / "third_party/pybind11/CMakeLists.txt").unlink()
    (checkout / "pyproject.toml").unlink()
    done = shop.run("build", checkout, "--yes", "--json")
    numpy = ["numpy-abi-mismatch"] * importlib.metadata.version("numpy").startswith("2")
    causes = [each for each in problems(done) if each != "host-compiler-too-new"]  # Unless an old gcc is off PATH.
    assert causes == ["toolkit-torch-mismatch", *numpy, "git-submodules-missing"]
    assert "Toolkit 11." in done.json["findings"][0]["fix"]["text"]
    words = {word for each in done.json["findings"] for command in each["fix"]["commands"] for word in command}
    assert {"cmake<4,>=3.18", "setuptools<59.6", "pyyaml", "mkl-static==2021.4.0"} <= words
    assert not (checkout / "called.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash", "powershell"])
def test_the_dry_run_is_a_script_that_builds_the_wheel(request, shop, stand_in, shell):
    program = [shutil.which("bash")] if shell == "bash" else [*request.getfixturevalue("pwsh"), "-File"]
    checkout = stand_in.tensorflow(shop.root / "tensor flow [$x] 源", "2.21.0", "7.4.1")
    (checkout / f"requirements_lock_3_{sys.version_info.minor}.txt").touch()
    done = shop.run("build", checkout, "--dry-run", "--shell", shell)
    assert (done.returncode, (shop.root / "dist").exists(), (checkout / "called.json").exists()) == (0, False, False)
    (shop.root / "build.ps1").write_text(done.stdout, encoding="utf-8")
    subprocess.run([*program, shop.root / "build.ps1"], check=True, capture_output=True)
    assert [each.name for each in shop.root.glob("dist/*/*")] == ["tensorflow_cpu-2.21.0-py3-none-any.whl"]


@pytest.mark.slow
def test_old_tensorflow_with_a_local_cuda(shop, stand_in):
    shop.gpus(RTX_4090)
    shop.compiler("10.5.0", "-10")
    home = shop.toolkit("11.2", gcc=10, cudnn="8.1.1")
    with_numpy_1(shop)
    for name in (*OLD_TENSORFLOWS_NEEDS, "protobuf"):
        shop.package(name, "3.19", module="unused")
    checkout = stand_in.tensorflow(shop.root / "tensorflow", "2.8.4", "4.2.1")
    stand_in.write(checkout, {".tf_configure.bazelrc": "mine", f"requirements_lock_3_{sys.version_info.minor}.txt": ""})
    twin = {
        "tensorflow/stale.so": "",
        "tensorflow_cpu-2.7.0.dist-info/METADATA": "Name: tensorflow-cpu\nVersion: 2.7.0",
    }
    record = "tensorflow_cpu-2.7.0.dist-info/RECORD"
    stand_in.write(shop.site, twin | {record: "".join(f"{name},,\n" for name in (*twin, record))})
    env = {"MAX_JOBS": "3", "https_proxy": "proxy.invalid:8080", "TF_CUDA_PATHS": shop.bin}
    env |= {"CUDA_TOOLKIT_PATH": "/stale/cuda-10.0"}
    done = shop.run("build", checkout, "--yes", "--json", "-o", "my wheels", env=env)
    assert done.returncode == 0, done.stderr
    assert (shop.has("tensorflow_cpu"), (shop.site / "tensorflow/stale.so").exists()) == (False, False)
    arguments, used = called(checkout).values()
    assert {"--config=cuda", "--jobs=3", "//tensorflow/tools/pip_package:build_pip_package"} <= set(arguments)
    expected = {"TF_CUDA_PATHS": f"{home},{shop.bin}", "TF_CUDA_VERSION": "11.2", "TF_CUDNN_VERSION": "8"}
    expected |= {"TF_CUDA_COMPUTE_CAPABILITIES": "8.6", "GCC_HOST_COMPILER_PATH": f"{shop.bin}/gcc-10"}
    assert {name: used[name] for name in expected} == expected
    assert ("CUDA_TOOLKIT_PATH" in used, "CUDA_TOOLKIT_PATH was /stale" in done.stderr) == (False, True)
    assert (used["https_proxy"], shop.has("tensorflow")) == ("http://proxy.invalid:8080", True)
    assert Path(done.json["log"]).with_name("earlier.tf_configure.bazelrc").read_text() == "mine"


@pytest.fixture
def beside_torch(shop, stand_in):
    def build(version, requires=("numpy>=1.20",), code=""):
        shop.gpus(RTX_4090, "NVIDIA GeForce RTX 5090, 12.0, 560.35, 32000 MiB")
        shop.compiler("18.1.8", names=("clang", "clang++"))
        shop.torch(version, None, code=(stand_in.HERE / "torch_package.py").read_text() + code)
        (shop.site / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = None\n")
        checkout = stand_in.tensorflow(shop.root / "tensorflow", "2.20.0", "7.4.1", requires)
        (checkout / f"requirements_lock_3_{sys.version_info.minor}.txt").touch()
        return checkout, shop.run("build", checkout, "--yes", "--json")

    return build


@pytest.mark.slow
def test_current_tensorflow_downloads_its_cuda_and_shares_with_torch(shop, beside_torch):
    checkout, done = beside_torch("2.6.0")
    assert done.returncode == 0, done.stderr
    flags = {"--config=cuda_wheel", "--repo_env=WHEEL_NAME=tensorflow", "//tensorflow/tools/pip_package:wheel"}
    flags |= {"--repo_env=HERMETIC_CUDA_COMPUTE_CAPABILITIES=sm_89,compute_90", "--repo_env=USE_PYWRAP_RULES=1"}
    assert {*flags, f"--repo_env=HERMETIC_PYTHON_VERSION=3.{sys.version_info.minor}"} <= set(
        called(checkout)["arguments"]
    )
    assert "with torch 2.6.0, imported in either order" in done.json["checks"][1]


@pytest.mark.slow
def test_a_wheel_that_needs_another_numpy_than_torch_is_not_installed(shop, beside_torch):
    shop.package("numpy", "2.1.0", module="unused")
    _, done = beside_torch("2.2.2", ["numpy>=2"])
    assert "it needs numpy>=2, and torch 2.2.2 needs numpy<2" in done.json["reason"]
    assert (done.returncode, shop.has("tensorflow")) == (1, False)


@pytest.mark.slow
def test_a_wheel_that_crashes_beside_torch_is_not_installed(shop, beside_torch):
    _, done = beside_torch("2.6.0", code="\nimport os, sys\nif 'tensorflow' in sys.modules: os._exit(1)\n")
    assert "tensorflow and then torch in one process failed" in done.json["reason"]
    assert (done.returncode, shop.has("tensorflow")) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bazel", "configure", "expected"),
    [
        ("7.4.1", "", ["bazel-version-mismatch"]),
        ("6.4.0", "", []),
        ("6.0.0", "_TF_MIN_BAZEL_VERSION = '5.9.0'\n_TF_MAX_BAZEL_VERSION = '6.99.0'\n", []),
        ("bazelisk", "", []),
        (None, "", ["build-prerequisite-missing"]),
    ],
)
def test_the_bazel_version(shop, stand_in, bazel, configure, expected):
    checkout = stand_in.tensorflow(shop.root / "tensorflow", "2.15.0", "6.1.0")
    stand_in.write(checkout, {"configure.py": configure, f"requirements_lock_3_{sys.version_info.minor}.txt": ""})
    shop.program("bazel", f"echo bazel {bazel}") if bazel else (shop.bin / "bazel").unlink()
    assert problems(shop.run("build", checkout, "--dry-run", "--json")) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_checkout_gives_its_version(stand_in, tmp_path, encoding):
    folder = stand_in.pytorch(tmp_path, "2.6.0")
    (folder / "version.txt").write_text("2.99.0a0\r\n", encoding=encoding)
    stand_in.write(folder, {".github/ci_commit_pins/vision.txt": "abc123\n"})
    assert str(recognise(folder)) == "PyTorch 2.99.0a0"
    assert torchvision_requirement(recognise(folder)).endswith("/vision@abc123")


def test_what_is_not_a_known_checkout(stand_in, tmp_path):
    assert recognise(stand_in.write(tmp_path / "vision", {"version.txt": "0.21.0", "torchvision/a.py": ""})) is None
    with pytest.raises(InputError, match=r"TensorFlow 2\.4\.0, and torchrig knows how to build 2\.8"):
        recognise(stand_in.tensorflow(tmp_path / "old", "2.4.0", "3.1.0"))
    with pytest.raises(InputError, match=r"no version in version\.txt"):
        recognise(stand_in.write(tmp_path / "torch", {"version.txt": "junk", "torch/a.py": ""}))


@given(
    st.lists(st.tuples(st.sampled_from(["<", "<=", ">", ">=", "==", "!=", "~="]), st.integers(1, 2), st.integers(0, 3)))
)
def test_limits_conflict_exactly_when_no_version_fits(limits):
    specifiers = SpecifierSet(",".join(f"{operator}{major}.{minor}" for operator, major, minor in limits))
    versions = [f"{major}.{minor}.{patch}" for major in range(4) for minor in range(6) for patch in range(2)]
    assert bool(conflicts([Requirement(f"a{specifiers}")], [Requirement("a")])) == (
        not any(map(specifiers.contains, versions))
    )


@pytest.mark.slow
def test_the_users_own_submodule_commits_and_mirrors_stay(shop, stand_in):
    shop.real("git")
    checkout = stand_in.pytorch(shop.root / "pytorch", "2.6.0a0")
    library = commit(shutil.move(checkout / "third_party/pybind11", shop.root / "library"))
    git(library, "commit", "--allow-empty", "-m", "second")
    git(checkout, "init")
    for name in ("edited", "stale"):
        git(checkout, "submodule", "add", str(library), name)
    commit(checkout)
    git(checkout / "edited", "commit", "--allow-empty", "-m", "mine")
    git(checkout / "stale", "checkout", git(library, "rev-parse", "HEAD~"))
    git(checkout, "config", "submodule.stale.url", str(shop.root / "mirror"))
    for command in shop.run("build", checkout, "--dry-run", "--json").json["commands"]:
        if command[0] == "git":
            git(checkout, *command[1:])
    assert [git(checkout / name, "log", "-1", "--format=%s") for name in ("edited", "stale")] == ["mine", "second"]
    assert git(checkout, "config", "submodule.stale.url").endswith("mirror")


@pytest.mark.slow
def test_a_switch_or_a_cudnn_that_is_new_since_an_earlier_build_counts(shop, stand_in):
    shop.gpus(RTX_4090)
    shop.toolkit("12.4", cudnn="9.1.0")
    checkout = stand_in.pytorch(shop.root / "pytorch", "2.6.0a0")
    cache = "USE_CUDA:BOOL=ON\nUSE_NCCL:BOOL=ON\nUSE_MPI:BOOL=OFF\nBUILD_TEST:BOOL=ON\nCUDNN_INCLUDE_DIR:PATH=\n"
    stand_in.write(checkout, {"build/CMakeCache.txt": cache})
    answer = shop.run("build", checkout, "--dry-run", "--json", env={"USE_NCCL": "0", "USE_MPI": "0"}).json
    assert "another USE_NCCL, CUDNN_INCLUDE_DIR;" in answer["notes"][-1]
    assert answer["commands"][-1][-1] == "--cmake"


def test_a_project_with_folders_named_after_the_frameworks_is_not_one(stand_in, tmp_path):
    files = dict.fromkeys(("configure.py", "tensorflow/op.cc", "torch/op.cpp"), "")
    files |= {"version.txt": "1.12.0", "setup.py": "setup(name='fast_loss')"}
    assert recognise(stand_in.write(tmp_path, files)) is None


@pytest.mark.parametrize(
    ("version", "system", "limits"),
    [
        ("2.5.1", "windows", ["setuptools<74"]),
        ("2.6.0", "windows", ["setuptools<75.9"]),
        ("2.8.0", "windows", []),
        ("2.5.1", "linux", []),
    ],
)
def test_an_old_pytorch_gets_a_setuptools_that_finds_msvc(tmp_path, stand_in, version, system, limits):
    machine, installed = machine_of(facts_of(system=system, gpus=())), VisiblePackages({"setuptools": "80.0"}, {})
    checkout = recognise(stand_in.pytorch(tmp_path, version))
    recipe = pytorch_recipe(checkout, machine, installed, BuildOptions(output=tmp_path), tmp_path)
    assert [word for step in recipe.setup for word in step.command if word.startswith("setuptools")] == limits


@pytest.mark.parametrize(
    ("version", "bazelrc", "asks_for_clang"),
    [("2.20.0", "", True), ("2.21.0", "", False), ("2.21.0", "common --repo_env USE_HERMETIC_CC_TOOLCHAIN=0", True)],
)
def test_a_tensorflow_that_brings_its_compiler_asks_for_none(tmp_path, stand_in, version, bazelrc, asks_for_clang):
    checkout = recognise(stand_in.write(stand_in.tensorflow(tmp_path, version, "7.7.0"), {".bazelrc": bazelrc}))
    machine = machine_of(facts_of(gpus=()))
    recipe = tensorflow_recipe(checkout, machine, VisiblePackages({}, {}), BuildOptions(output=tmp_path), tmp_path)
    assert any("Install clang" in found.fix.text for found in recipe.findings) == asks_for_clang


@pytest.mark.slow
def test_a_proxys_password_is_left_out_of_the_script(shop, stand_in):
    checkout = stand_in.tensorflow(shop.root / "tensorflow", "2.20.0", "7.4.1")
    for options in ([], ["--json"]):
        done = shop.run("build", checkout, "--dry-run", *options, env={"https_proxy": "me:planted@proxy.invalid:8080"})
        assert ("configure.py" in done.stdout, "planted" in done.stdout + done.stderr) == (True, False)
        assert "leaves out https_proxy" in done.stderr
