"""setup and doctor --fix, with the real uv and pip, on stand-in wheels."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import venv

import pytest
from wheelhouse import Transcript, snapshot, torch_wheel, wheel

from torchrig._diagnose.rules import diagnose
from torchrig._facts import Facts
from torchrig._install.creation import create_environment, existing_environment
from torchrig._install.environment import former_place
from torchrig._install.fixing import fix_packages
from torchrig._install.programs import find_uv, run_visibly
from torchrig._install.setup import SetupOptions, set_up
from torchrig._install.sources import Sources
from torchrig._install.targets import FromPlan
from torchrig._install.transaction import Transaction
from torchrig._interpreter import OUR_OWN, Interpreter
from torchrig._plan.conflicts import make_plan
from torchrig._plan.constraints import parse_constraints
from torchrig._plan.steps import plan_commands
from torchrig._probe.python import inspect_python
from torchrig.errors import InputError, TorchrigError

pytestmark = pytest.mark.slow

CPU = {"torch": "2.6.0+cpu", "sympy": "1.13.1", "numpy": "2.2.6"}
RTX_4090 = "NVIDIA GeForce RTX 4090, 8.9, 560.94, 24564 MiB"


def actions(done):
    return {each["name"]: (each["old"], each["new"]) for each in done.json["changes"]}


def test_a_new_environment_is_verified_and_a_second_run_changes_nothing(rig):
    words = ("setup", rig.folder, "--gpu", "none", "--torch", "2.6.0", "-f", rig.wheels, "--json")
    assert "--yes" in rig(*words, expect=2).stderr
    assert not rig.folder.exists()
    done = rig(*words, "--yes", expect=1)  # The stand-in multiplies no matrices, and setup must not call that ready.
    assert (done.json["torch"], done.json["variant"], done.json["checks"][0]["status"]) == ("2.6.0", "cpu", "fail")
    assert "Ready" not in done.stderr
    assert (rig.versions(), rig.torch()) == (CPU, "2.6.0+cpu")
    assert (rig.folder / "bin/pip").exists()
    times = {path: path.lstat().st_mtime_ns for path in rig.folder.rglob("*")}
    assert rig(*words, "--no-verify", "--python", sys.executable).json["changes"] == []
    assert {path: path.lstat().st_mtime_ns for path in rig.folder.rglob("*")} == times


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_cpu_torch_and_the_wrong_triton_are_replaced(rig, installer):
    rig.holding("torch==2.6.0+cpu", "torchvision==0.21.0+cpu", "sympy", "numpy<2", "triton-windows", "mine")
    rig.torch()  # It leaves compiled files, which must not keep an old folder alive.
    rig.setup("-f", rig.wheels, "--installer", installer, gpu="RTX 4090")
    builds = {"torch": "2.6.0+cu124", "torchvision": "0.21.0+cu124", "triton": "3.2.0"}
    assert rig.versions() == {**CPU, **builds, "numpy": "1.26.4", "mine": "1.0"}
    assert rig.torch() == "2.6.0+cu124"
    assert not (rig.site / "torch/only_cpu").exists()
    bytecode = ["__pycache__"] if installer == "pip" else []
    assert sorted(os.listdir(rig.site / "triton")) == ["__init__.py", *bytecode, "triton3.2.0.txt"]


def test_a_broken_environment_is_repaired(rig):
    rig.holding("torch==2.6.0+cpu", "numpy", "mine")  # It lacks sympy.
    part = rig.site / "torch/only_cpu/part.py"
    part.write_text("x = 2\n")  # Through uv's hard link, this damages uv's cache too.
    (rig.site / "numpy-2.2.6.dist-info/METADATA").unlink()
    (rig.site / "mine/__init__.py").write_text("my own edit")
    rig.python.unlink()
    rig.python.symlink_to(rig.home / "a Python that was removed")
    done = rig.setup()
    assert {each["name"]: each["why"] for each in done.json["changes"] if each["old"]} == {
        "torch": "torch/only_cpu/part.py is missing or changed",
        "numpy": "its record is incomplete",
    }
    assert (rig.versions(), rig.torch(), part.read_text()) == ({**CPU, "mine": "1.0"}, "2.6.0+cpu", "x = 1\n")
    assert (rig.site / "mine/__init__.py").read_text() == "my own edit"
    assert [each.read_text() for each in rig.folder.glob(".torchrig/edited-1/**/*.py")] == ["x = 2\n"]
    assert ".torchrig/edited-1" in done.stderr


def test_a_new_interpreter_keeps_the_users_settings(rig):
    venv.create(rig.folder, symlinks=True, system_site_packages=True)
    with open(rig.folder / "bin/activate", "a") as script:
        script.write("export CUDA_HOME=/mine\n")
    (rig.folder / ".gitignore").write_text("my rules")
    for link in rig.folder.glob("bin/python*"):
        link.unlink()
    assert existing_environment(rig.folder) is None
    command = [find_uv(), "venv", "-q", "--no-cache", "--allow-existing", "-p", sys.executable, str(rig.folder)]
    environment = create_environment(rig.folder, command, Sources())
    assert "CUDA_HOME=/mine" in (rig.folder / "bin/activate").read_text()
    assert (rig.folder / ".gitignore").read_text() == "my rules"
    assert (rig.folder / "pyvenv.cfg").read_text().count("system-site-packages = true") == 1
    assert former_place(environment) is None
    assert former_place(existing_environment(rig.folder.rename(rig.home / "moved"))) == str(rig.folder)


def test_the_users_settings_outlive_a_run_that_died_while_it_remade_them(rig, monkeypatch):
    venv.create(rig.folder, symlinks=True)
    script = rig.folder / "bin/activate"
    script.write_text(mine := script.read_text() + "export CUDA_HOME=/mine\n")
    with monkeypatch.context() as patch:
        patch.setattr("torchrig._install.creation._restore", lambda *_: None)
        create_environment(rig.folder, [sys.executable, "-c", f"open({str(script)!r}, 'w')"], Sources())
    assert script.read_text() == ""
    create_environment(rig.folder, [sys.executable, "-c", ""], Sources())
    assert script.read_text() == mine


def test_a_folder_that_another_run_is_creating_is_left_to_it(rig):
    rig.folder.mkdir()
    with Transaction(rig.folder).held(), pytest.raises(TorchrigError, match="another torchrig"):
        create_environment(rig.folder, [sys.executable, "-m", "venv", str(rig.folder)], Sources())
    assert not rig.python.exists()


def test_an_installers_output_is_shown_without_credentials(capfd):
    code = "import sys; sys.exit('cannot fetch http://me:' + 's3cret@host/a.whl?private_token=' + 's3cret')"
    assert run_visibly([sys.executable, "-c", code], os.environ) == 1
    assert capfd.readouterr().err == "cannot fetch http://host/a.whl\n"


def test_an_environment_whose_interpreter_is_not_lost_is_never_made_again(rig):
    rig.holding()
    (rig.site / "fatal.pth").write_text("import sys; sys.exit(3)")
    with pytest.raises(InputError, match="not a working Python"):
        existing_environment(rig.folder)
    (rig.folder / "bin").rename(rig.folder / "Scripts")
    with pytest.raises(InputError, match="an environment for Windows"):
        existing_environment(rig.folder)


def test_wheels_are_found_wherever_pip_finds_them_beside_a_package_of_no_valid_version(rig):
    rig.holding("sympy")
    folder = rig.home / "C#, 100%20"
    wheel(rig.home / "lone", "numpy", "2.2.6")
    torch_wheel(folder, "2.6.0+cpu").rename(folder / "torch-2.6.0%2Bcpu-py3-none-any.whl")
    (rig.site / "old-dev.dist-info").mkdir()
    (rig.site / "old-dev.dist-info/METADATA").write_text("Name: old\nVersion: dev\n")
    rig.setup("-f", folder, "-f", next((rig.home / "lone").iterdir()))
    assert rig.versions() == {**CPU, "old": "dev"}


def test_a_torch_that_lies_outside_the_environment_is_named_and_left(rig):
    rig.holding("torch==2.6.0+cu124", "sympy", "numpy")
    shared = shutil.move(rig.site / "torch", rig.home / "shared")
    (rig.site / "torch").symlink_to(shared)
    assert "other environments may use" in rig.setup(expect=1).json["reason"]
    (rig.site / "torch").unlink()
    shutil.copytree(rig.site / "torch-2.6.0+cu124.dist-info", rig.home / "first/torch-2.6.0+cu124.dist-info")
    path = os.pathsep.join([str(rig.home / "first"), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = rig.setup("-f", rig.wheels, "--dry-run", env={"PYTHONPATH": path})
    assert "will hide this one" in " ".join(done.stderr.split())


def test_pypis_cuda_build_replaces_a_cpu_build_of_the_same_version(rig, tmp_path):
    rig.holding("torch==2.6.0+cpu", "sympy", "numpy")
    torch_wheel(tmp_path / "pypi", "2.6.0+cu124", bare=True)
    torch_wheel(tmp_path / "pypi", "2.6.0+cpu")
    assert actions(rig.setup("-f", tmp_path / "pypi", gpu="RTX 4090"))["torch"] == ("2.6.0+cpu", "2.6.0")
    assert rig.torch() == "2.6.0+cu124"


def test_a_wheel_that_is_not_the_planned_build_is_never_put_in_place(rig, tmp_path):
    rig.holding("torch==2.6.0+cpu", "sympy", "numpy")
    torch_wheel(tmp_path / "odd", "2.6.0+cu118", bare=True)
    before = snapshot(rig.folder)
    assert "is a cu118 build" in rig.setup("-f", tmp_path / "odd", gpu="RTX 4090", expect=1).json["reason"]
    assert snapshot(rig.folder) == before


def test_a_wheel_is_never_mixed_into_condas_torch(rig):
    rig.holding("torch==2.6.0+cpu", "sympy", "numpy")
    (rig.folder / "conda-meta").mkdir()
    listing = '{"files": ["lib/python3/site-packages/torch-2.6.0+cpu.dist-info/METADATA"]}'
    (rig.folder / "conda-meta/pytorch-2.6.0-cpu_0.json").write_text(listing)
    assert "conda remove --prefix" in rig.setup(gpu="RTX 4090", expect=1).json["reason"]
    assert rig.torch() == "2.6.0+cpu"


def test_cuda_libraries_that_own_the_same_files_do_not_stay_mixed(rig, tmp_path):
    for major in (11, 12):
        wheel(tmp_path / "w", f"nvidia-cudnn-cu{major}", "9.1", {"nvidia/cudnn/libcudnn.so.9": f"for CUDA {major}"})
    torch_wheel(tmp_path / "w", "2.6.0+cu124", requires=["nvidia-cudnn-cu12"])
    old = torch_wheel(tmp_path / "w", "2.6.0+cu118", requires=["nvidia-cudnn-cu11"])
    rig.holding("sympy", "numpy", *sorted((tmp_path / "w").glob("nvidia*"), reverse=True), old)
    rig.setup("-f", tmp_path / "w", "--variant", "cu124", gpu="RTX 4090")
    assert "nvidia_cudnn_cu11" not in rig.versions()
    assert (rig.site / "nvidia/cudnn/libcudnn.so.9").read_text() == "for CUDA 12"


def test_an_add_on_comes_from_a_matching_wheel_or_is_said_to_need_a_build(rig, tmp_path):
    rig.holding("sympy")
    words = ("-f", rig.wheels, "-f", tmp_path, "--with", "sageattention>=2")
    tag = "cp39-abi3-linux_x86_64"
    wheel(tmp_path, "sageattention", "2.2.0", file_version="2.2.0+cu128torch2.8.0", tag=tag)
    done = rig.setup(*words, gpu="RTX 4090", expect=1)
    assert (done.json["reason"], rig.torch()) == ("sageattention must still be built", "2.6.0+cu124")
    assert "torchrig build git+https://github.com/thu-ml/SageAttention" in done.stderr
    wheel(tmp_path, "sageattention", "2.2.0", file_version="2.2.0+cu124torch2.6.0", tag=tag)
    assert list(actions(rig.setup(*words, gpu="RTX 4090"))) == ["sageattention"]
    assert rig.setup(*words, gpu="RTX 4090").json["changes"] == []


def serve(rig, index):
    """PyPI and PyTorch's index, each with only its own."""
    for folder, patterns in (("simple", ("numpy*", "sympy*", "triton-*")), ("whl/cpu", ("torch-*cpu*",))):
        (index.root / folder).mkdir(parents=True)
        for path in (path for pattern in patterns for path in rig.wheels.glob(pattern)):
            shutil.copy(path, index.root / folder)
    rig.env["PIP_NO_INDEX"] = ""
    return ("--index-url", f"{index.url}/simple", "--torch-index", f"{index.url}/whl")


def test_pips_settings_reach_uv_and_no_secret_reaches_the_lock(rig, index):
    serve(rig, index)
    mirror = index.url.replace("//", "//me:s3cret@")
    settings = rig.home / "pip.conf"
    text = f"[global]\r\nindex_url = {mirror}/simple\r\n[install]\r\nfind-links =\r\n  /gone\r\n  {rig.home}/torch\r\n"
    settings.write_text(text, encoding="utf-8-sig")
    torch_wheel(rig.home / "torch", "2.6.0+cpu")
    done = rig.setup("--torch-index", f"{index.url}/whl", env={"PIP_CONFIG_FILE": settings})
    assert rig.versions() == CPU
    assert not [each for each in index.asked if "/whl/" in each]
    locked = rig("lock", "-", "--python", rig.folder)
    assert any(path.startswith("/simple/sympy") for path in index.asked)
    assert '"sympy"' in locked.stdout and index.url not in locked.stdout  # Any part of the URL could be a token.
    assert "s3cret" not in done.stdout + done.stderr + locked.stdout


def test_a_failed_download_leaves_the_old_environment_and_a_proxy_is_used(rig, index):
    rig.holding("torch==2.6.0+cu124", "sympy", "triton==3.2.0")
    before, mirrors = snapshot(rig.folder), serve(rig, index)
    index.on_download = lambda name: not name.startswith("numpy")
    assert "No package was changed" in rig.setup(*mirrors, expect=1).json["reason"]
    assert (snapshot(rig.folder), rig.torch()) == (before, "2.6.0+cu124")
    index.on_download, index.asked = lambda name: True, []
    rig.setup(*mirrors, "--proxy", index.url)
    assert rig.torch() == "2.6.0+cpu"
    assert index.asked and all(each.startswith("http://") for each in index.asked)  # As only a proxy is asked.


def test_a_run_killed_in_its_download_loses_nothing(rig, index):
    rig.holding("torch==2.6.0+cu124", "sympy", "triton==3.2.0")
    before, mirrors = snapshot(rig.folder), serve(rig, index)
    started, killed = threading.Event(), threading.Event()
    index.on_download = lambda name: started.set() or killed.wait(60)
    words = ["setup", rig.folder, "--gpu", "none", "--torch", "2.6.0", "--yes", *mirrors]
    command, variables = [sys.executable, "-m", "torchrig", *words], os.environ | rig.env
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL, start_new_session=True) as run:
        try:
            assert started.wait(120)
            assert "another torchrig" in rig.setup(expect=1).json["reason"]
        finally:
            os.killpg(run.pid, signal.SIGKILL)
            killed.set()
    assert (snapshot(rig.folder), rig.torch()) == (before, "2.6.0+cu124")
    rig.setup(*mirrors)
    assert rig.torch() == "2.6.0+cpu"
    assert [each.name for each in (rig.folder / ".torchrig").iterdir() if each.is_dir()] == []


def test_a_run_killed_between_two_renames_is_finished_by_the_next(rig):
    rig.holding("torch==2.6.0+cu124", "sympy", "numpy")
    code = (
        "import os, signal, sys; from torchrig._cli import main; rename = os.replace\n"
        "def dying(old, new):\n"
        "    if '/new/' in str(old) and str(old).endswith('version.py'): os.kill(os.getpid(), signal.SIGKILL)\n"
        "    rename(old, new)\n"
        "os.replace = dying; main()"
    )
    words = ["setup", rig.folder, "--gpu", "none", "--torch", "2.6.0", "--yes", "-f", rig.wheels]
    run = subprocess.run([sys.executable, "-c", code, *words], env=os.environ | rig.env, capture_output=True)
    assert (run.returncode, (rig.site / "torch/version.py").exists()) == (-signal.SIGKILL, False)
    found = rig("doctor", "--quick", "--json", "--python", rig.folder, expect=1).json["findings"]
    assert found[0]["id"] == "setup-interrupted"
    done = rig.setup("--offline")  # With no wheel to be had.
    assert "has now been finished" in done.stderr
    assert (rig.versions(), rig.torch()) == (CPU, "2.6.0+cpu")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "is not a Python environment"),
        (("--find-links", "nowhere"), "nowhere does not exist"),
        (("--index-url", "mirror"), "is not a URL"),
        (("--lock", "x", "--torch", "2.6.0"), "cannot go with it"),
    ],
)
def test_bad_input_touches_nothing(rig, words, cause):
    rig.folder.mkdir()
    (rig.folder / "thesis.tex").write_text("mine")
    assert cause in rig("setup", rig.folder, "--yes", *words, expect=2).stderr
    assert [each.name for each in rig.folder.iterdir()] == ["thesis.tex"]


def test_a_missing_compiler_is_named_with_its_command_before_any_download(rig):
    done = rig.setup("--dry-run", env={"PATH": rig.home, "CC": "", "CXX": ""})
    assert "Install gcc and g++" in done.json["prerequisites"][0]["text"]
    assert "a space in its path" in done.json["notes"][-1]
    assert not rig.folder.exists()


def test_doctor_shows_its_fixes_and_then_applies_them(rig, smi):
    rig.holding("torch==2.6.0+cpu", "torchvision==0.21.0+cpu", "sympy", "numpy", "triton==3.0.0")
    before, gpu = snapshot(rig.folder), smi(RTX_4090)
    words = ("doctor", "--fix", "--python", rig.folder, "-f", rig.wheels, "--json")
    shown = rig(*words, "--dry-run", env=gpu, expect=1)
    assert "replace    torch 2.6.0+cpu -> 2.6.0+cu124" in shown.stderr
    assert snapshot(rig.folder) == before
    done = rig(*words, "--yes", env=gpu)
    assert actions(done) == actions(shown)
    assert (rig.torch(), rig.versions()["triton"]) == ("2.6.0+cu124", "3.2.0")
    assert done.json["facts"]["torch"]["variant"] == "cu124"
    assert [each["id"] for each in done.json["findings"] if each["affects"] != ["build"]] == []


def test_doctor_mends_two_tritons_and_a_missing_dependency(rig, smi):
    rig.holding("torch==2.6.0+cu124", "numpy", "triton==3.2.0", "triton-windows")
    done = rig("doctor", "--fix", "--yes", "--python", rig.folder, "-f", rig.wheels, "--json", env=smi(RTX_4090))
    assert actions(done) == {
        "triton": ("3.2.0", "3.2.0"),
        "triton-windows": ("3.2.0.post21", None),
        "sympy": (None, "1.13.1"),
    }
    assert (rig.site / "triton/__init__.py").read_text() == "# triton\n"


def test_doctor_replaces_an_add_on_that_does_not_fit_with_a_wheel_at_hand(rig, smi):
    old, new = (
        wheel(rig.home / torch, "flash-attn", "2.7.4", file_version=f"2.7.4+cu12torch{torch}", tag=tag)
        for torch, tag in (("2.5", "py3-none-any"), ("2.6", "cp39-abi3-linux_x86_64"))
    )
    rig.holding("torch==2.6.0+cu124", "sympy", "triton==3.2.0", old)
    rig("doctor", "--fix", "--quick", "--yes", "--python", rig.folder, "-f", new.parent, env=smi(RTX_4090))
    assert "torch2.6" in next(rig.site.glob("flash_attn*/direct_url.json")).read_text()


def test_doctor_keeps_a_copy_of_an_add_on_that_it_removes(rig, smi):
    old = wheel(rig.home / "old", "flash-attn", "2.7.4", file_version="2.7.4+cu12torch2.5")
    rig.holding("torch==2.6.0+cu124", "sympy", "triton==3.2.0", old)
    done = rig("doctor", "--fix", "--quick", "--yes", "--python", rig.folder, env=smi(RTX_4090))
    assert "flash-attn" not in rig.versions()
    assert len(list(rig.folder.glob(".torchrig/removed-1/**/flash_attn/__init__.py"))) == 1
    assert ".torchrig/removed-1" in done.stderr


def test_doctor_puts_no_torch_into_the_private_environment_of_a_tool(rig, monkeypatch):
    rig.holding()
    (rig.folder / "pipx_metadata.json").touch()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    with pytest.raises(TorchrigError, match="private"):
        fix_packages(Interpreter(rig.python, OUR_OWN), Facts, "run", Sources(offline=True), Transcript(), dry_run=True)


@pytest.mark.parametrize(("chosen_by", "is_private"), [(OUR_OWN, True), ("--python", False)])
def test_no_advice_puts_a_torch_into_the_private_environment_of_a_tool(rig, chosen_by, is_private):
    rig.holding()
    (rig.folder / "uv-receipt.toml").touch()
    python, packages, modules = inspect_python(Interpreter(rig.python, chosen_by))
    facts = Facts(os="linux", python=python, packages=packages, modules=modules, gpus=[], unused_venv_name=".venv")
    (missing,) = (found for found in diagnose(facts) if found.id == "torch-missing")
    for commands in (missing.fix.commands, plan_commands(facts, make_plan(facts, parse_constraints(None, None, ())))):
        assert commands
        assert any(command[:3] == [str(rig.python), "-m", "pip"] for command in commands) != is_private


def test_setup_runs_without_the_command_line_and_asks_once_for_a_new_environment(rig, monkeypatch):
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    screen = Transcript()
    options = SetupOptions(sources=Sources(find_links=(str(rig.wheels),)), verify=False)
    result = set_up(
        rig.folder, FromPlan(constraints=parse_constraints("2.6.0", None, ()), gpus=("none",)), options, screen
    )
    assert not result.has_failed and screen.questions == ["Create it, and install into it?"]
    assert CPU.items() <= {change.name: change.new for change in result.changes}.items()
    assert rig.versions() == CPU
