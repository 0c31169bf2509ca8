"""The quick start in Chinese Windows' encoding, from a folder with a space and Chinese in its name."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from torchrig._target.observation import OWN_PROGRAM_VARIABLE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc's locales")
SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / os.fsdecode("我的 项目".encode("gbk"))
    folder.mkdir()
    return folder


def test_the_editable_install_is_found(gbk, clone, tmp_path):
    shutil.copytree(SCRIPTS, clone / "scripts")
    (clone / "pyproject.toml").touch()
    (clone / "src").mkdir()
    (clone / "src" / "torchrig.py").write_text("print('found')")
    variables = {**os.environ, **gbk}
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", clone / ".venv"], check=True, env=variables)
    (site,) = clone.glob(".venv/lib/*/site-packages")
    # This stands for pip and hatchling, which write the path in UTF-8.
    (site / "pip.py").write_text(
        "import os, pathlib, sys\nif 'install' in sys.argv:\n"
        "    path_file = pathlib.Path(__file__).with_name('_editable_impl_torchrig.pth')\n"
        "    path_file.write_bytes(os.path.abspath('src').encode())"
    )
    command = [sys.executable, clone / "scripts" / "quickstart.py"]
    done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=variables)
    assert (done.returncode, done.stdout.strip()) == (0, b"found"), done.stderr


@pytest.mark.slow
def test_the_demo_measures_every_row(cli, gbk, clone):
    (clone / "env").symlink_to(sys.prefix)
    python = clone / "env" / Path(sys.executable).relative_to(sys.prefix)
    done = cli("demo", "--cpu", "--kernels-only", "--json", "--python", python, env=gbk, cwd=clone)
    assert done.returncode == 0, done.stderr
    assert done.json["kernels"]
    assert all(row["fused_us"] for row in done.json["kernels"])
    assert len(list(clone.glob("*.xlsx"))) == 1
    assert "Every kernel" in (clone / Path(done.json["page"]).name).read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_recipe_of_the_demo_can_import_inductor(cli, gbk, tmp_path):
    """That for CUDA graphs does, before the program's first line."""
    (tmp_path / "program.py").write_text("import torch")
    (tmp_path / "recipe.py").write_text("import torch._inductor.compile_fx\nprint('imported')")
    done = cli("apply", "recipe.py", "program.py", env=gbk | {OWN_PROGRAM_VARIABLE: 1}, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "imported\n"), done.stderr


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_whole_demo_answers_each_question(cli, gbk, clone):
    (clone / "env").symlink_to(sys.prefix)
    python = clone / "env" / Path(sys.executable).relative_to(sys.prefix)
    done = cli("demo", "--cpu", "--budget", 400, "--json", "--python", python, env=gbk, cwd=clone)
    assert done.returncode == 0, done.stderr
    assert done.json["profile"]["anchor"]["file"].endswith("tiny_bert.py")
    assert done.json["optimize"]["trials"]
    assert {trial["numerics"] for trial in done.json["optimize"]["trials"]} <= {"same", "rounding", "lossy"}
