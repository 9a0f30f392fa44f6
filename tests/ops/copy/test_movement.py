import itertools

import pytest
import torch

from tests.support import DEVICE, assert_equal, force_config, kernels_run, randn, small_integers
from triton_ops.tiling.launch import Config

ops = torch.ops.phi_triton

MOVES = {
    "contiguous": (lambda x: ops.contiguous(x.transpose(0, 1)), lambda x: x.transpose(0, 1)),
    "expand": (lambda x: ops.expand(x, [2, *x.shape]), lambda x: x.expand(2, *x.shape)),
    "stack": (lambda x: ops.stack([x, x], 2), lambda x: torch.stack([x, x], 2)),
    "unstack_grad": (lambda x: ops.unstack_grad([x, None], 1)[:, 0], lambda x: x),
    "unstack": (lambda x: ops.unstack(x, 1)[2], lambda x: x[:, 2]),
    "concat": (lambda x: ops.concat([x, x[:, :1]], 1), lambda x: torch.cat([x, x[:, :1]], 1)),
    "flip": (lambda x: ops.flip(x, [1]), lambda x: x.flip(1)),
    "roll": (lambda x: ops.roll(x, [3], [1]), lambda x: x.roll(3, 1)),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize(
    "dtype", [torch.float8_e4m3fn, torch.bfloat16, torch.uint16, torch.float32, torch.complex64, torch.complex128]
)
def test_every_bit_survives(name, dtype):
    ours, theirs = MOVES[name]
    octets = torch.randint(0, 256, (5, 16, dtype.itemsize), dtype=torch.uint8, device=DEVICE)
    octets[0, :, -2:] = 255  # NaN with a payload
    octets[1] = 0
    octets[1, :, -1] = 128  # -0.0
    with kernels_run(1):
        moved = ours(octets.view(dtype).squeeze(-1))
    assert_equal(moved.unsqueeze(-1).view(torch.uint8), theirs(octets))


@pytest.mark.parametrize("name", [*MOVES, "sum"])
def test_conjugate_and_negative_views(name):
    ours, theirs = MOVES.get(name, (ops.sum, torch.sum))
    x = torch.complex(small_integers(4, 6), small_integers(4, 6)).conj()
    for lazy in (x, x.imag):
        with kernels_run(1):
            assert_equal(ours(lazy), theirs(lazy))


@pytest.mark.parametrize(
    "shape, target, expected",
    [([1, 3], [2, -1, 3], [2, 1, 3]), ([1, 3], [0, -1], [0, 3]), ([], [2], [2]), ([], [], [])],
)
def test_expand_writes_the_broadcast_out(shape, target, expected):
    x = randn(*shape)
    with kernels_run(0 if 0 in expected else 1):
        out = ops.expand(x, target)
    assert_equal(out, x.expand(expected))
    assert out.is_contiguous() and out.data_ptr() != x.data_ptr()


def test_expand_grad_keeps_the_dtype_and_ignores_that_of_x():
    out_grad = small_integers(2, 3, 4, 5, dtype=torch.int16)
    with kernels_run(1):
        total = ops.expand_grad(torch.empty(3, 1, 5, device="meta"), out_grad)
    assert_equal(total, out_grad.sum((0, 2), dtype=torch.int16).unsqueeze(1))
    assert_equal(ops.expand_grad(randn(1, 3), randn(0, 3)), torch.zeros(1, 3, device=DEVICE))


def test_expand_as_uses_only_the_shape_of_y():
    x = randn(3, 1)
    with kernels_run(1):
        assert_equal(ops.expand_as(x, torch.empty(2, 3, 4, dtype=torch.bool, device="meta")), x.expand(2, 3, 4))


@pytest.mark.parametrize("repeats", [[2], [3, 1, 2], [2, 3], []])
def test_tile_and_its_gradient_take_one_launch_each(repeats):
    x = small_integers(4, 3, requires_grad=True).t()
    expected = x.tile(repeats)
    gradient = small_integers(*reversed(expected.shape)).permute(*reversed(range(expected.dim())))
    with kernels_run(2):
        out = ops.tile(x, repeats)
        actual = torch.autograd.grad(out, x, gradient)
    assert_equal((out, actual), (expected, torch.autograd.grad(expected, x, gradient)))
    assert ops.tile(x, [0, 2]).shape == (0, 8)


@pytest.mark.parametrize("count, launches", [(1, 1), (64, 1), (65, 2)])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_launch_takes_64_tensors_of_any_strides(count, launches, axis):
    layouts = [
        lambda: randn(3, 5),
        lambda: randn(5, 3).t(),
        lambda: randn(5).expand(3, 5),
        lambda: randn(3, 11)[:, 1::2],
    ]
    pieces = [layouts[position % 4]() for position in range(count)]
    with kernels_run(launches):
        stacked = ops.stack(pieces, axis)
    with kernels_run(launches):
        copies = ops.unstack(stacked, axis, count)
    assert_equal((stacked, copies), (torch.stack(pieces, axis), pieces))
    assert len({tensor.untyped_storage().data_ptr() for tensor in (stacked, *copies)}) == count + 1


@pytest.mark.sampled(4)
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("transposed", [False, True])
def test_64_unequal_pieces_of_unequal_strides_fit_one_launch(axis, transposed):
    def piece(position):
        shape = [3, 2, 5, 4]
        shape[axis] = 1 + position % 7 + 70 * (position % 20 == 0)
        gapped = randn(*(size + position % (gap + 2) for gap, size in enumerate(shape)))[tuple(map(slice, shape))]
        return gapped.mT.contiguous().mT if transposed and position % 2 == 0 else gapped

    pieces = [piece(position) for position in range(64)]
    with kernels_run(2):
        whole = ops.concat(pieces, axis)
        assert_equal(whole, torch.cat(pieces, axis))
        assert_equal(ops.split(whole.mT.contiguous().mT, [piece.shape[axis] for piece in pieces], axis), pieces)


def test_empty_pieces_take_no_place_in_a_launch():
    pieces = [randn(2, position % 2 * (position % 5 + 1), 3) for position in range(128)]
    with kernels_run(2):
        whole = ops.concat(pieces, 1)
        assert_equal(ops.split(whole, [piece.shape[1] for piece in pieces], 1), pieces)


def test_programs_follow_the_sizes_of_the_pieces():
    small, large = randn(2, 16), randn(2, 16_000)
    with kernels_run(2) as launches:
        assert_equal(ops.concat([small, large, small], 1), torch.cat([small, large, small], 1))
        ops.concat([large], 1)
    assert launches[0].programs == launches[1].programs + 2 > 10


def test_split_infers_a_section_that_may_be_empty():
    x = randn(5)
    with kernels_run(2):
        assert_equal(ops.split(x, [5, -1]), [x, x[:0]])
        assert_equal(ops.split_with_num(x[:4], 2, -1), [x[:2], x[2:4]])
    assert ops.unstack(randn(0, 3)) == []


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("count, used", [(3, 1), (70, 69)])
def test_unused_outputs_get_zero_gradients(axis, count, used):
    x = randn(count, 4, 8).movedim(0, axis).requires_grad_()
    piece = ops.unstack(x, axis)[used]
    with kernels_run():
        actual = torch.autograd.grad(piece, x, piece)
    assert_equal(actual, torch.autograd.grad(x.select(axis, used), x, piece))


def test_inputs_that_need_no_gradient_cost_no_work():
    pieces = [randn(4, 8, requires_grad=position == 2) for position in range(4)]
    out, gradient = ops.stack(pieces), randn(4, 4, 8)
    with kernels_run(1) as launches:
        out.backward(gradient)
    assert_equal(pieces[2].grad, gradient[2])
    assert launches[0].bytes_written == pieces[2].nbytes


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (lambda x: ops.concat([x, x[:1]], 0), lambda x: torch.cat([x, x[:1]], 0)),
        (lambda x: ops.concat([x, x], 1), lambda x: torch.cat([x, x], 1)),
        (lambda x: ops.flip(x, [1, -1]), lambda x: x.flip(1, -1)),
        (lambda x: ops.roll(x, [1, 2], [1, 2]), lambda x: x.roll([1, 2], [1, 2])),
        (lambda x: ops.roll(x, 27), lambda x: x.roll(27)),
    ],
)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last, torch.channels_last_3d])
def test_channels_last_is_kept(ours, theirs, memory_format):
    x = randn(2, 3, 4, 5, *[2] * (memory_format == torch.channels_last_3d)).contiguous(memory_format=memory_format)
    with kernels_run(1):
        out = ours(x)
    assert_equal(out, theirs(x))
    assert out.is_contiguous(memory_format=memory_format)


def test_concat_is_row_major_unless_every_input_is_channels_last():
    x = randn(2, 3, 4, 5)
    assert ops.concat([x.contiguous(memory_format=torch.channels_last), x], 1).is_contiguous()
    assert ops.concat([x[:, :1].clone()] * 3, 1).is_contiguous()


def test_roll_and_flip_take_one_pass_over_many_axes():
    x, axes = randn(*[3] * 8), list(range(8))
    with kernels_run(4):
        assert_equal(ops.roll(x, [1, -1] * 4, axes), x.roll([1, -1] * 4, axes))
        assert_equal(ops.flip(x, axes[::2]), x.flip(axes[::2]))
        assert_equal(ops.roll(x, [2, 5], [1, -7]), x.roll(7, 1))
        assert_equal(ops.flip(x, []), x)


@pytest.mark.parametrize("shift", [1, 81, 3**8 // 2, -7])
@pytest.mark.parametrize("rank", [2, 4, 8])
def test_a_flat_roll_of_axes_that_do_not_merge(rank, shift):
    x = randn(*[3] * rank).permute(*reversed(range(rank)))
    with kernels_run(1) as launches:
        assert_equal(ops.roll(x, shift), x.roll(shift))
    assert launches[0].bytes_read == launches[0].bytes_written == x.nbytes


def test_a_flat_roll_of_many_axes_is_one_pass_under_vmap():
    x = randn(*[2] * 12).permute(*reversed(range(12)))
    with kernels_run() as launches:
        assert_equal(torch.vmap(lambda one: ops.roll(one, 683))(x), x.flatten(1).roll(683, 1).view(x.shape))
    assert sum(launch.bytes_read for launch in launches) == x.nbytes


@pytest.mark.parametrize("axes", [[1], [2], [1, 2], [0, 2]])
@pytest.mark.parametrize(
    "dtype, channels", [(torch.uint8, 3), (torch.uint8, 2), (torch.float16, 4), (torch.float32, 5)]
)
def test_flipping_pixels_or_their_channels_in_whole_vectors(axes, dtype, channels):
    x = torch.randint(0, 250, (3, 48, channels), device=DEVICE).to(dtype)
    with force_config(Config(1024, 1)), kernels_run(1) as launches:
        assert_equal(ops.flip(x, axes), x.flip(axes))
    if channels != 4:  # four halves are one word
        assert {pointer.alignment for pointer in launches[0].binary.pointers} == {16}


@pytest.mark.parametrize("length", [97, 256, 301, 673])  # under one tile, exactly one, and past each tile's width
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16])
def test_unaligned_rows(dtype, length):
    x = torch.randint(0, 250, (3, 9, length + 6), device=DEVICE).to(dtype)[:, 1:8, 5 : length + 5]
    with kernels_run(4) as launches:
        assert_equal(ops.contiguous(x), x.contiguous())
        assert_equal(ops.flip(x, 2), x.flip(2))
        assert_equal(ops.roll(x, [2, 5], [1, 2]), x.roll([2, 5], [1, 2]))
        assert_equal(ops.concat([x, x[:, :2]], 1), torch.cat([x, x[:, :2]], 1))
    assert all(launch.tile[0] > 1 for launch in launches), "a tile of rows was expected"


def test_strided_slice_is_python_slicing():
    x = randn(2, 7)
    indices = (-(2**62), -9, -2, 0, 3, 2**63 - 1)
    for start, end, step in itertools.product(indices, indices, (-(2**62), -3, -1, 1, 2, 2**63 - 1)):
        taken = list(range(7))[start:end:step]
        with kernels_run(int(step < 0 and bool(taken))):
            out = ops.strided_slice(x, [-1], [start], [end], [step])
        assert_equal(out, x[:, taken])
        assert (out.untyped_storage().data_ptr() == x.data_ptr()) == (step > 0)


@pytest.mark.parametrize("step, columns", [(2, [1, 3, 5]), (-1, [1, 0])])
def test_the_gradient_of_a_slice_is_one_launch(step, columns):
    x, gradient = randn(4, 7, requires_grad=True), randn(2, len(columns))
    out = ops.strided_slice(x, [0, 1], [1, 1], [3, 99 * step], [1, step])
    with kernels_run(1):
        actual = torch.autograd.grad(out, x, gradient)
    assert_equal(actual, torch.autograd.grad(x[1:3, columns], x, gradient))


def test_a_slice_may_be_written_through_under_autograd():
    def gradient_of(slicer):
        leaf = torch.arange(8.0, device=DEVICE, requires_grad=True)
        x = leaf * 2
        view = slicer(x)
        view.mul_(3)
        return x, torch.autograd.grad(x.square().sum() + view.sum(), leaf)

    assert_equal(gradient_of(lambda x: ops.strided_slice(x, [0], [1], [8], [2])), gradient_of(lambda x: x[1::2]))
