"""Each test breaks a real launch in one way, to show that the memory check would catch that fault."""

import contextlib
from unittest import mock

import pytest
import torch

import triton_ops
from tests.support import DEVICE, force_config, kernels_run
from triton_ops.ops.copy import plan as planners
from triton_ops.ops.copy.plan import folding
from triton_ops.tiling.launch import Config
from triton_ops.tiling.operands import make_operand

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="only the interpreter can be traced")

LENGTH = 1000


def watched(function, x):
    from tests.support.tracing import watch_memory

    with force_config(Config(1024, 1)), kernels_run(), watch_memory([x]):
        return function(x)


@contextlib.contextmanager
def caught(fault):
    from tests.support.tracing import MemoryFault

    with pytest.raises(MemoryFault, match=fault):
        yield


def copy_of(x):
    return triton_ops.flip(x, [])


def planted_in_launch(change):
    from triton_ops.runtime.interpreter import Interpreter

    bind = Interpreter.bind
    return mock.patch.object(Interpreter, "bind", lambda interpreter, launch: bind(interpreter, change(launch)))


def planted_in_move(side, change):
    """Change the box that a copy reads or writes, after the op has described it rightly."""
    make_transfer = planners.make_transfer

    def faulty(*arguments):
        transfer = make_transfer(*arguments)
        return transfer._replace(**{side: change(getattr(transfer, side))})

    return mock.patch.object(planners, "make_transfer", faulty)


def with_axis(box, position, **fields):
    track = list(box.track)
    track[position] = track[position]._replace(**fields)
    return box._replace(track=tuple(track))


def test_a_sound_launch_passes():
    x = torch.randn(LENGTH)
    assert torch.equal(watched(copy_of, x), x)


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("origin", [-1, 1, 1 << 40])
def test_access_outside_the_storage(side, origin):
    with planted_in_move(side, lambda box: box._replace(origin=origin)), caught("outside the storage"):
        watched(copy_of, torch.randn(LENGTH))


def test_write_to_an_input():
    x = torch.randn(LENGTH)
    with planted_in_move("ends", lambda ends: ends._replace(whole=0)), caught("outside the output"):
        watched(copy_of, x)


def test_program_left_out():
    def shortened(launch):
        return launch._replace(programs=launch.programs - 1)

    with planted_in_launch(shortened), caught("left unwritten"):
        watched(copy_of, torch.randn(LENGTH))


def test_element_that_the_plan_forgets():
    with planted_in_move("target", lambda box: with_axis(box, 0, size=LENGTH - 1)), caught("left unwritten: 4 of"):
        watched(copy_of, torch.randn(LENGTH))


def test_element_written_twice_by_one_program():
    with planted_in_move("target", lambda box: with_axis(box, 0, stride=0)), caught("written twice"):
        watched(copy_of, torch.randn(3))


def test_two_programs_write_one_element():
    rows = torch.randn(2, 4096 + 16)[:, :4096]
    with planted_in_move("target", lambda box: with_axis(box, 0, stride=4092)), caught("race: programs"):
        watched(copy_of, rows)


def test_program_reads_what_another_writes():
    with planted_in_move("ends", lambda ends: ends._replace(pieces=(1,))), caught("race: one launch"):
        watched(copy_of, torch.randn(LENGTH))


def overstated_alignment():
    def faulty(*arguments):
        operand = make_operand(*arguments)
        return operand._replace(pattern=operand.pattern._replace(run_alignment=32))

    return mock.patch.object(folding, "make_operand", faulty)


def test_false_alignment_of_a_pointer():
    with overstated_alignment(), caught("false alignment: Pointer"):
        watched(copy_of, torch.randn(LENGTH + 1)[1:])


def test_false_alignment_of_offsets():
    with overstated_alignment(), caught("false alignment: offsets"):
        watched(copy_of, torch.randn(8, 17)[:, :16])
