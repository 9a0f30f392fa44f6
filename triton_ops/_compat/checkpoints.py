"""Activation checkpoints, which run a block again in the backward pass."""

from collections.abc import Callable
from typing import Any

import torch

from triton_ops._compat.late_imports import around_when_imported


def has_saved_tensor_hooks() -> bool:
    """Whether hooks receive the tensors that autograd saves, as they do inside most checkpoints."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def around_every_rerun(wrap: Callable[[Callable[..., Any]], Callable[..., Any]], feature: str) -> None:
    """`wrap(rerun)` is called as a checkpoint's block starts, and its result stands in for the rerun.

    PyTorch carries autocast and random states over in this way, but has no hook for a state of ours.
    """

    @around_when_imported("torch.utils.checkpoint", "_CheckpointFrame.__init__", feature)
    def start_frame(original: Any, frame: Any, recompute_fn: Any, *arguments: Any, **named: Any) -> None:
        original(frame, wrap(recompute_fn), *arguments, **named)

    @around_when_imported("torch.utils.checkpoint", "CheckpointFunction.forward", feature)
    def reentrant_forward(original: Any, ctx: Any, run_function: Any, *arguments: Any) -> Any:
        rerun, result = wrap(run_function), original(ctx, run_function, *arguments)
        ctx.run_function = rerun
        return result
