"""The drop-in switch, the compile backend, the fusion switch and the DTensor rules."""

import importlib
import sys

from triton_ops.integrations.drop_in import Switch, disable, enable, traced_call
from triton_ops.integrations.fusion import fuse_copies
from triton_ops.integrations.report import Report
from triton_ops.late_imports import when_imported
from triton_ops.registration import NAMESPACE

__all__ = ["Report", "Switch", "disable", "enable", "fuse_copies"]


def _extend_dynamo() -> None:
    from importlib.metadata import EntryPoint

    from torch._dynamo import allow_in_graph
    from torch._dynamo.backends import registry

    allow_in_graph(traced_call)
    # A checkout has no entry point. `register_backend` would clash with the one of an installed package.
    entry_point = EntryPoint(NAMESPACE, f"{__name__}.backend:{NAMESPACE}", "torch_dynamo_backends")
    registry._BACKENDS.setdefault(NAMESPACE, entry_point)


def _extend_inductor() -> None:
    config = sys.modules["torch._inductor.config"]

    # A graph that holds an unknown function is not cached. The key already has a hash of this one's source.
    config.unsafe_marked_cacheable_functions[f"{traced_call.__module__}.{traced_call.__name__}"] = ""


def _extend_dtensor() -> None:
    importlib.import_module(f"{__name__}.dtensor")


when_imported("torch._dynamo", _extend_dynamo)
when_imported("torch._inductor.config", _extend_inductor)
when_imported("torch.distributed.tensor", _extend_dtensor)
