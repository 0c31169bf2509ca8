"""torch's own global settings."""

from __future__ import annotations

import contextlib

import torch

from .compiling import separate_cache

_attention_settings = contextlib.ExitStack()  # Held until the process ends.


def prefer_attention(backend: str) -> None:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    # torch may put cuDNN first at its first call, so the backends before the chosen one are turned off.
    order = ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"]
    allowed = [getattr(SDPBackend, name) for name in order[order.index(f"{backend.upper()}_ATTENTION") :]]
    _attention_settings.enter_context(sdpa_kernel(allowed, set_priority=True))
    separate_cache(f"{backend} attention")


def benchmark_cudnn() -> None:
    torch.backends.cudnn.benchmark = True


def keep_backward_in_thread() -> None:
    torch.autograd.set_multithreading_enabled(False)


def allow_tf32() -> None:
    torch.backends.cuda.matmul.allow_tf32 = True


def set_threads(count: int) -> None:
    torch.set_num_threads(count)
