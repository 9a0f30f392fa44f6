"""`phi-triton check`: runs every op, and its gradient, against PyTorch on the CPU in float64."""

import functools
import textwrap
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from triton_ops.cli import machine, tasks
from triton_ops.cli.calls import tensors_in
from triton_ops.cli.catalogue import CASES, CATALOGUE
from triton_ops.dtypes import name_of
from triton_ops.explain.report import format_table
from triton_ops.ops.samples import Case
from triton_ops.runtime import launcher
from triton_ops.tiling.launch import Launch

_FAR_STRIDE = 1 << 31


def _small_integers(shape: tuple[int, ...]) -> Tensor:
    """Exact in every dtype, with exact sums and many ties."""
    return torch.randint(-3, 5, shape, generator=torch.Generator().manual_seed(len(shape)))


def _results(function: Callable[..., Any], case: Case, x: Tensor) -> list[Tensor]:
    """The outputs, and then the gradient if x has one."""
    outputs = tensors_in(function(*case.arguments(x.requires_grad_(x.is_floating_point()))))
    if recorded := [out for out in outputs if out.requires_grad]:
        outputs += torch.autograd.grad(recorded, x, [_small_integers(out.shape).to(out) for out in recorded])
    return [tensor.detach().cpu() for tensor in outputs]


def check_case(case: Case, device: torch.device) -> int:
    """Raises if the case fails. Returns how many kernels it launched."""
    *outer, rows, columns = case.shape
    x = _small_integers((*outer, columns, rows)).to(device, case.dtype).mT
    if case.far:
        # Only a GPU gives memory to the gap.
        strides = (_FAR_STRIDE, *x.stride()[1:])
        x = torch.empty_strided(x.shape, strides, dtype=x.dtype, device=device).copy_(x)
    op, exact = CATALOGUE[case.op], x.to("cpu", torch.float64 if x.is_floating_point() else x.dtype, copy=True)
    launches: list[Launch] = []
    with launcher.observe(lambda launch, tensors: launches.append(launch)):
        expected, actual = _results(op.form, case, exact), _results(op.ours, case, x)
    torch.testing.assert_close(
        actual, [each.to(case.dtype) if each.dtype == torch.float64 else each for each in expected]
    )
    if launcher.executor_for(x.device) and not launches:
        raise AssertionError("no kernel was launched")
    return len(launches)


def _check_numbered(position: int, device: torch.device) -> int:
    return check_case(CASES[position], device)


def case_tasks(device: torch.device) -> list[tasks.Task]:
    return [functools.partial(_check_numbered, position, device) for position in range(len(CASES))]


def label(case: Case) -> str:
    return f"{case.op}, {name_of(case.dtype)}{', 64-bit' * case.far}"


def run(ops: Collection[str] = ()) -> int:
    """Of these ops, or else of all. Returns the exit status."""
    if unknown := set(ops).difference(known := sorted({case.op for case in CASES})):
        raise ValueError(f"{min(unknown)!r} is not one of the ops: {', '.join(known)}")
    device = machine.default_device()
    chosen = [(case, task) for case, task in zip(CASES, case_tasks(device), strict=True) if not ops or case.op in ops]
    print(format_table(list(machine.describe(device).items())), end="\n\n", flush=True)
    passed = failed = launches = 0
    run_tasks = tasks.run_apart if device.type == "cuda" else tasks.run_here
    for position, outcome in run_tasks([task for _, task in chosen]):
        if outcome == tasks.OUT_OF_MEMORY:
            verdict = "skipped: out of memory"
        elif isinstance(outcome, tasks.Failure):
            failed, verdict = failed + 1, f"FAILED\n{textwrap.indent(outcome.details or outcome.summary, '    ')}"
        else:
            passed, launches, verdict = passed + 1, launches + outcome, "ok"
        print(f"{label(chosen[position][0]):<28}{verdict}", flush=True)
    print(f"\n{passed} of {len(chosen)} cases passed, gradients included.")
    if device.type == "cuda" or launcher.interpreting():
        print(f"{launches} kernels ran {'in the interpreter' if launcher.interpreting() else 'on the GPU'}.")
    else:
        print("There is no GPU, so the ops ran as PyTorch. Set TRITON_INTERPRET=1 to check the kernels on the CPU.")
    return 1 if failed else 0
