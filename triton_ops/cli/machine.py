"""What this machine has, and where it runs the ops."""

import importlib.metadata
import importlib.util
import os
import platform

import torch

import triton_ops
from triton_ops.runtime import launcher

_SWITCHES = ("TRITON_INTERPRET", "PHI_TRITON_AUTOTUNE", "PHI_TRITON_CACHE_DIR", "TRITON_CACHE_DIR")


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def require_gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise ValueError("timing kernels needs a CUDA or ROCm GPU, and PyTorch finds none")
    if launcher.interpreting():
        raise ValueError("unset TRITON_INTERPRET, because the interpreter's times say nothing about a GPU")
    return default_device()


def _triton_version() -> str:
    """From the module: PyTorch's builds ship Triton under several package names."""
    return importlib.import_module("triton").__version__ if importlib.util.find_spec("triton") else "not installed"


def describe(device: torch.device) -> dict[str, str]:
    """What a bug report needs."""
    facts = {
        "phi-triton": triton_ops.__version__,
        "Python": platform.python_version(),
        "PyTorch": str(torch.__version__),
        "Triton": _triton_version(),
        "NumPy": importlib.metadata.version("numpy"),
        "CUDA or ROCm": torch.version.cuda or torch.version.hip or "none",
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
    }
    return {**facts, **{name: os.environ[name] for name in _SWITCHES if name in os.environ}}
