import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest

from torchrig._packages.conda import ORIGIN_FILE

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.mark.exhaustive
def test_the_main_job(cli, tmp_path):
    done = cli("demo", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    (workbook,) = tmp_path.glob("*.xlsx")
    assert f"Workbook: {workbook}" in done.stdout
    (page,) = tmp_path.glob("torchrig_demo_*.html")
    assert done.stdout.endswith(f"  {page}\n")
    links = re.findall(r'href="([^"]+)"', page.read_text(encoding="utf-8"))
    assert len(links) >= 4 and all((tmp_path / link).is_file() for link in links)
    assert "torch  " in done.stderr
    rows = list(openpyxl.load_workbook(workbook).worksheets[0].iter_rows(min_row=2, values_only=True))
    assert {row[10] for row in rows} == {"forward", "backward"}
    assert all(row[1] > 0 for row in rows)


def test_a_missing_compiler_is_named_before_any_download(cli, bench):
    (bench.bin / "g++").unlink()
    done = cli("demo", "--yes", "--python", bench.folder, env=bench.env)
    assert done.returncode == 1
    assert "Install gcc and g++" in done.stderr
    assert "pip" not in done.stderr


def test_nothing_is_installed_without_consent(cli, bench):
    bench.gpus("NVIDIA GeForce RTX 4090, 8.9, 535.104.05, 24564 MiB")
    shown = cli("demo", "--dry-run", "--python", bench.folder, env=bench.env)
    assert shown.returncode == 0
    assert "torch==2.13.0+cu126 numpy" in shown.stderr and "https://download.pytorch.org/whl/cu126" in shown.stderr
    unasked = cli("demo", "--python", bench.folder, env=bench.env)
    assert unasked.returncode == 2
    assert "--yes" in unasked.stderr
    assert list(bench.site.iterdir()) == []


def test_when_the_tested_torch_cannot_fit_another_is_named(cli, bench):
    bench.gpus("NVIDIA GeForce RTX 5090, 12.0, 572.83, 32607 MiB")
    done = cli("demo", "--yes", "--python", bench.folder, env=bench.env)
    assert done.returncode == 1
    assert "needs driver 580" in done.stderr
    assert "torch==2.11.0+cu128" in done.stderr


def test_a_wheel_that_pip_already_has_is_installed_without_the_torch_index(cli, bench, tmp_path):
    subprocess.run([bench.folder / "bin/python", "-m", "ensurepip"], check=True, capture_output=True)
    bench.package("numpy", "2.0.0")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path.as_uri(), "PIP_CONFIG_FILE": os.devnull}
    words = ("demo", "--yes", "--install-only", "--python", bench.folder)
    failed = cli(*words, env=bench.env | offline)
    assert failed.returncode == 1 and "no package was changed" in failed.stderr
    assert "PIP_FIND_LINKS" in failed.stderr and "--proxy" not in failed.stderr  # demo has no such option.
    with zipfile.ZipFile(tmp_path / "torch-2.13.0+cpu-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch/__init__.py", "")
        wheel.writestr("torch/version.py", "__version__ = '2.13.0+cpu'\ncuda = None")
        info = "torch-2.13.0+cpu.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 2.13.0+cpu")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        wheel.writestr(f"{info}/RECORD", "")
    done = cli(*words, env=bench.env | offline)
    assert done.returncode == 0, done.stderr
    assert (bench.site / "torch/version.py").exists()
    assert list(bench.site.glob("torch/__pycache__/version.*.pyc"))  # Or each import of torch would compile it.
    assert (bench.site / "torch-2.13.0+cpu.dist-info" / ORIGIN_FILE).exists()  # The transaction put it there.


def test_a_python_without_venv_is_told_what_to_install(tmp_path):
    code = "import sys, project_environment as p; sys.modules['ensurepip'] = None; "
    code += f"p.FOLDER = p.PYTHON = p.Path({str(tmp_path / 'none')!r}); p.prepare()"
    done = subprocess.run([sys.executable, "-c", code], cwd=SCRIPTS, capture_output=True, text=True)
    assert done.returncode == 1
    assert "apt-get install python{}.{}-venv".format(*sys.version_info) in done.stderr
