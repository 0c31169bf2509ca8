"""Loading torch, Inductor and the GPU's libraries side by side, since loading is half of a comparison's time."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from ..common.any_machine import allow_any_locale_and_folder
from ..recorded_calls import device_of
from ..schema import DumpIndex

_SWITCH_INTERVAL_S = 1e-4  # At the usual 5 ms, a thread that hashes a file would mostly wait for the importing one.


def preload(dump: DumpIndex, *, is_ascend: bool) -> None:
    """Load what replaying a dump needs. A failure in a thread is dropped: the first call that needs it reports it."""
    gpu = next((device for device in map(device_of, dump["calls"].values()) if device.startswith("cuda")), None)
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.disable()  # Collecting takes a quarter of the time of importing torch.
    with ThreadPoolExecutor() as pool:
        if gpu:
            os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")  # As torch would, had it started the driver.
            pool.submit(_start_driver)
        from .. import internals

        if gpu:
            pool.submit(_start_cublas, gpu)
            with contextlib.suppress(Exception):
                pool.submit(internals.triton_hasher())
        allow_any_locale_and_folder()
        if not is_ascend:
            internals.register_compiler_operations()
    gc.freeze()
    gc.enable()
    sys.setswitchinterval(interval_s)


def _start_driver() -> None:
    ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0)


def _start_cublas(device: str) -> None:
    import torch

    square = torch.ones(64, 64, dtype=torch.float16, device=device)
    torch.addmm(square[0], square, square).cpu()
