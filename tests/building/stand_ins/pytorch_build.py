"""PyTorch's setup.py, and its later build backend. Like ninja, it skips what an earlier run has finished."""

import os
import sys
import time
from pathlib import Path

from pack import pack, record


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    record("called")
    assert Path("third_party/pybind11/CMakeLists.txt").is_file(), "Did you run 'git submodule update --init'?"
    cache, log = Path("build/CMakeCache.txt"), Path("build/.ninja_log")
    cache.parent.mkdir(exist_ok=True)
    if not cache.exists() or "--cmake" in sys.argv or (config_settings or {}).get("cmake.args") == "--fresh":
        cache.write_text(f"USE_CUDA:BOOL={os.environ['USE_CUDA']}\n")
        log.write_text("# ninja log v5\n")
    for step in range(log.read_text().count("\n"), 5):
        while step == 3 and os.path.exists("pause"):
            Path("paused").write_text(str(os.getpid()))
            time.sleep(0.05)
        print(f"[{step}/4] Building CXX object {step}.o", flush=True)
        log.write_text(f"{log.read_text()}0\t1\t2\t{step}.o\thash\n")
    version = Path("version.txt").read_text().strip()
    cuda = "12.4" if "=1" in cache.read_text() and not os.path.exists("no-cuda") else None
    Path("torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")
    return pack("torch", "torch", version, wheel_directory)


def prepare_metadata_for_build_wheel(metadata_directory, config_settings=None):
    folder = Path(metadata_directory, "torch.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torch\nVersion: {Path('version.txt').read_text()}")
    return folder.name


if __name__ == "__main__":
    assert sys.argv[1] == "bdist_wheel"
    build_wheel(sys.argv[sys.argv.index("--dist-dir") + 1])
