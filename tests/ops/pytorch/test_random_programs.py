"""Compiled against eager. PHI_TRITON_PROGRAMS sets how many programs, and PHI_TRITON_PROPERTY_SEED the first."""

import os

import pytest
import torch

import triton_ops
from tests.support import assert_equal, kernels_run, plain_ops
from tests.support.programs import Call, Program, random_program

PROGRAMS = int(os.environ.get("PHI_TRITON_PROGRAMS", 12))
FIRST_SEED = int(os.environ.get("PHI_TRITON_PROPERTY_SEED", 0))


def compiled(backend, fuse=None):
    def outcomes(program):
        function = torch.compile(program.function(), backend=backend, fullgraph=True, dynamic=program.dynamic)
        with triton_ops.fuse_copies(fuse):
            return [(call, program.outcome(function, call)) for call in program.calls]

    return outcomes


def exported(table):
    def outcomes(program):
        function, first = program.function(), program.calls[0]

        class Model(torch.nn.Module):
            def forward(self, *arguments):
                return function(*arguments)

        module = torch.export.export(Model(), program.arguments(first)[1]).run_decompositions(table()).module()
        # An exported program has its Python numbers built in.
        calls = [first._replace(offsets=call.offsets, p=call.p) for call in program.calls]
        return [(call, program.outcome(module, call)) for call in calls]

    return outcomes


# Each with how many of the programs it gets, since Inductor is slow.
WAYS = {
    "aot_eager": (compiled("aot_eager"), 1),
    "export": (exported(dict), 1 / 3),
    "portable": (exported(triton_ops.export_decompositions), 1 / 6),
    "inductor": (compiled("inductor"), 1 / 6),
    "backend": (compiled("phi_triton"), 1 / 12),
    "fusion": (compiled("inductor", fuse=True), 1 / 12),
    "kernels": (compiled("inductor", fuse=False), 1 / 12),
}


def cases():
    for number, (way, (_, share)) in enumerate(WAYS.items()):
        first = FIRST_SEED + number * 1_000_000
        yield from ((way, seed) for seed in range(first, first + round(PROGRAMS * share)))


def outcomes_of(way, program):
    torch._dynamo.reset()
    return WAYS[way][0](program)


def assert_its_call_is_eagers(way, program):
    ((call, outcome),) = outcomes_of(way, program)
    assert_equal(outcome, program.outcome(program.function(), call))


def skip_if_pytorch_cannot_compile(way, program):
    """Only an error is excused, and only if the compiler also raises one with none of our ops in the program."""
    plain = program._replace(ops=plain_ops)
    for call in plain.calls:
        assert_equal(*(each.outcome(each.function(), call)["storages"] for each in (plain, program)))
    try:
        outcomes_of(way, plain)
    except Exception as error:
        pytest.skip(f"PyTorch cannot compile it either: {type(error).__name__}")


@pytest.mark.parametrize("way, seed", list(cases()))
def test_a_program_does_what_it_does_eagerly(way, seed):
    program = random_program(seed)._replace(trains=way not in ("export", "portable"))
    print(program)
    try:
        outcomes = outcomes_of(way, program)
    except Exception:
        skip_if_pytorch_cannot_compile(way, program)
        raise
    with kernels_run():
        expected = [program.outcome(program.function(), call) for call, _ in outcomes]
    assert_equal([outcome for _, outcome in outcomes], expected)


@pytest.mark.slow
def test_a_fused_slice_of_one_element_is_broadcast_though_its_size_is_dynamic():
    lines = (
        "loss = (w * a.detach().clone() * 2).sum() + (w * T.flip(b[1], 0) * 2).sum()",
        "T.pad(T.reshape(b, [-1]), [1, -1], mode='replicate', out=T.reshape(a, [-1]))",
        "t = T.reshape(b, [-1]) + 1",
        "b[i : i + 1].copy_(T.flip(t[i : i + 1], 0))",
        "return [loss]",
    )
    program = Program(lines, ("gaps between elements", "dense", "dense"), True, True, (Call(4, (0, 29, 4), 0, 2, 3.0),))
    assert_its_call_is_eagers("inductor", program)


def test_a_kept_call_reads_a_buffer_between_two_writes_to_it():
    lines = (
        "T.copy_(c[None], T.pad(b[None], margins(b[None]), v))",
        "loss = (w * T.flip(T.flatten(c), 0) * 2).sum() + (w * T.flip(b.t(), 0) * 2).sum()",
        "T.copy_(a[:1, 1:], a[:1, 1:] - b[:1, 1:])",
        "c[i : i + 1].add_(b[i : i + 1].max())",
        "return [loss]",
    )
    program = Program(lines, ("dense", "transposed", "dense"), False, None, (Call(4, (29, 29, 0), 0, 0, 5.0),))
    assert_its_call_is_eagers("kernels", program)


UNSTORED = {
    "is written after it is read": (
        "T.copy_(a.narrow(0, p.item(), 1).t(), a.narrow(0, p.item(), 1).t())",
        "a[i].unbind(-1)[2].masked_fill_(b[i].unbind(-1)[2] > 0, 1)",
        "T.index_add((out := c.diagonal()), index(p, a), b.diagonal()[:2], alpha=v, out=out)",
        "T.roll(c.narrow(0, p.item(), 1), i, 0, out=a.narrow(0, p.item(), 1))",
        "T.copy_(b.unbind(-1)[2], a.unbind(-1)[2])",
        "a[None].fill_(i)",
    ),
    "is written from itself": (
        "c.split([1, 3], -1)[1][..., 1::2].fill_(i)",
        "b.diagonal().masked_fill_(c.diagonal() > 0, 1)",
        "T.copy_(c[:2], c.narrow(0, p.item(), 1))",
        "T.copy_(a[1:], b[1:])",
    ),
    "is viewed at a position that a tensor holds": (
        "T.roll((c[p.item()] - b[p.item()]), i, 0, out=b[p.item()])",
        "T.tile((T.expand(a[1:][:1], a[1:].shape))[..., :2], [2], out=a[1:])",
        "b.split([1, 3], -1)[1].copy_(T.flip(a.split([1, 3], -1)[1], 0))",
        "T.contiguous(T.flatten(b)).add_(1)",
        "T.tile(c.detach()[p.item()][..., :2], [2], out=b.detach()[p.item()])",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNSTORED)
def test_a_result_that_inductor_has_yet_to_store(name):
    lines, layouts = (*UNSTORED[name], "return [a.sum()]"), ("transposed", "dense", "transposed")
    program = Program(lines, layouts, False, True, (Call(5, (16, 29, 0), 1, 1, 3.0),))
    assert_its_call_is_eagers("fusion", program)


def test_a_view_of_a_kept_result_is_read_before_the_whole_is_overwritten():
    lines = ("t = T.roll(a[p.item()], i, -1)", "T.copy_(t, T.roll(t[1], i, -1))", "return [a.sum(), t]")
    program = Program(lines, ("dense",) * 3, False, None, (Call(4, (16, 29, 0), 2, 2, 3.0),))
    assert_its_call_is_eagers("inductor", program)


@pytest.mark.parametrize(
    "line",
    [
        "b[:-1].mul_(2); t = T.reshape(b, [-1, 2, 2]).clone()",
        "t = b.clone(); t[0].add_(1); T.copy_(b, t)",
        "t = b.clone(); t[index(p, a)] = c[:2]; b.copy_(t); t = t[1:]",
    ],
)
def test_a_returned_clone_of_an_updated_input_has_its_own_memory(line):
    lines = (line, "return [a.sum(), t]")
    program = Program(lines, ("dense",) * 3, False, None, (Call(4, (0, 4, 0), 0, 0, 3.0),))
    assert_its_call_is_eagers("inductor", program)
