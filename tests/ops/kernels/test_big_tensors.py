"""Offsets and element counts past 2^31 and 2^32. Sparse memory lets the interpreter run them in a few megabytes."""

import contextlib
import math
import random
from unittest import mock

import numpy as np
import pytest
import torch

import triton_ops
from tests.ops.kernels.properties.checks import check_kernels
from tests.support import DEVICE, force_config, interpreted, kernels_run
from tests.support.calls.generator import OPS, quiet_about_complex, random_call
from tests.support.calls.settings import Case
from tests.support.calls.views import sparse_zeros
from triton_ops.runtime import launcher
from triton_ops.runtime.hardware import INTERPRETED
from triton_ops.tiling.launch import Config

ROWS, COLUMNS = 65_539, 65_541  # odd, and their product is just past 2^32
MANY = (1 << 30) + (1 << 10)
LARGEST = Config(65536, 16)


def needs_gpu_memory(size_bytes):
    if DEVICE != "cpu":
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info()[0] < size_bytes:
            pytest.skip(f"needs {size_bytes >> 30} GiB of free GPU memory")


@quiet_about_complex
@pytest.mark.parametrize("far", [(1 << 31) - (1 << 21), (1 << 31) + 4096, (1 << 32) + 4096])
@pytest.mark.parametrize("op", OPS)
def test_few_elements_far_apart(op, far):
    """The first offset is about the last that 32-bit indices serve."""
    rng, bits = random.Random(f"{op} {far}"), 32 if far < 1 << 31 else 64

    def reaches_far(case):
        views = case.call.tensors(lambda view: view)[case.call.data_names[0]]
        first = next(view for view in views if view) if isinstance(views, list) else views
        is_far = first.storage_length > far - 4096 and not first.lazy
        return is_far and 0 < sum(launch.programs for launch in case.launches) < 12

    drawn = (Case(random_call(rng, op, 256, (torch.float16, torch.int8), far), far=far) for _ in range(2000))
    case = next((case for case in drawn if reaches_far(case) and case.launches[0].index_bits == bits), None)
    assert case, f"no call that reaches offset {far} is planned with {bits}-bit indices"
    print(case)
    needs_gpu_memory(5 * 2 * far)
    check_kernels(case)


def content(offsets):
    """A byte that depends on the low and the high bits of an offset."""
    return (offsets.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(56)).astype(np.uint8).view(np.int8)


def huge(*shape):
    return sparse_zeros(math.prod(shape), torch.int8).view(shape)


class Sample:
    """The elements that the sampled programs read and wrote. Inputs take their `content` as they are read."""

    def __init__(self, inputs):
        self.inputs, self.accesses = inputs, []

    def access(self, access):
        addresses = (access.addresses[access.mask][:, None] + np.arange(access.word_bytes)).ravel()
        self.accesses.append((access.is_store, access.program, addresses))
        assert not addresses.size or any(self._offsets(tensor, addresses).size for tensor in self.tensors)
        for x in self.inputs:
            offsets = self._offsets(x, addresses)
            x.as_strided([x.untyped_storage().nbytes()], [1]).numpy()[offsets] = content(offsets)

    @staticmethod
    def _offsets(tensor, addresses):
        offsets = addresses - tensor.untyped_storage().data_ptr()
        inside = (offsets >= 0) & (offsets < tensor.untyped_storage().nbytes())
        assert inside.all() or not inside.any(), "an access leaves its tensor"
        return offsets[inside]

    def elements(self, tensor, stored):
        """Positions in the tensor's storage, for each program that touched it."""
        found = {}
        for is_store, program, addresses in self.accesses:
            if is_store == stored and (offsets := self._offsets(tensor, addresses)).size:
                found.setdefault(program, []).append(offsets[offsets % tensor.itemsize == 0] // tensor.itemsize)
        return [np.concatenate(parts) for parts in found.values()]


@contextlib.contextmanager
def first_middle_and_last_programs(*inputs, multiprocessors=132):
    """Run only those programs of each launch, with outputs and scratch in sparse memory too."""
    from triton.runtime.interpreter import InterpreterBuilder

    from tests.support.accesses import trace_accesses
    from triton_ops.runtime.interpreter import Interpreter

    sample = Sample(inputs)

    def new_sparse(x, *shape, dtype=None, device=None):
        model = torch.empty(*shape, dtype=dtype or x.dtype, device="meta")
        return sparse_zeros(model.numel() or 1, model.dtype)[: model.numel()].view(model.shape)

    class Sampling(Interpreter):
        def __init__(self, device):
            super().__init__(device, INTERPRETED._replace(multiprocessors=multiprocessors))
            self.allocate = lambda shape, strides, dtype: new_sparse(None, shape, dtype=dtype)

        def bind(self, launch):
            assert launch.programs < 1 << 31
            programs = sorted({0, launch.programs // 2, launch.programs - 1})
            run = super().bind(launch._replace(programs=len(programs)))

            def choose(builder, position, *_):
                builder.grid_idx = (programs[position], 0, 0)

            def sampled_run(tensors, addresses):
                sample.tensors = tensors
                with mock.patch.object(InterpreterBuilder, "set_grid_idx", choose):
                    run(tensors, addresses)

            return sampled_run

    with (
        launcher.using(Sampling),
        mock.patch.object(torch.Tensor, "new_empty", new_sparse),
        trace_accesses(sample.access),
        kernels_run(),
    ):
        yield sample


def written_indices(sample, out):
    """The indices of the elements written. They must include both ends of the output, and not repeat."""
    positions = np.concatenate(sample.elements(out, stored=True))
    assert (positions.min(), positions.max()) == (0, out.numel() - 1)
    assert np.unique(positions).size == positions.size
    return np.unravel_index(positions, out.shape)


# The shape of x, the call, and the offset in x of the output's element at an index.
COPIES = {
    "flat": ((ROWS * COLUMNS,), lambda x: triton_ops.flip(x, []), lambda i: i),
    "reversed": ((4 * MANY,), lambda x: triton_ops.flip(x, 0), lambda i: 4 * MANY - 1 - i),
    "rolled": ((ROWS * COLUMNS,), lambda x: triton_ops.roll(x, 1 << 31), lambda i: (i - (1 << 31)) % (ROWS * COLUMNS)),
    "rows": ((ROWS, COLUMNS + 2), lambda x: triton_ops.contiguous(x[:, 2:]), lambda i, j: i * (COLUMNS + 2) + j + 2),
    "short rows": ((MANY, 9), lambda x: triton_ops.contiguous(x[:, :5]), lambda i, j: i * 9 + j),
    "transposed": ((ROWS, COLUMNS), lambda x: triton_ops.contiguous(x.T), lambda j, i: i * COLUMNS + j),
    "to planes": ((2 * MANY, 3), lambda x: triton_ops.contiguous(x.T), lambda c, i: i * 3 + c),
    "to pixels": ((3, 2 * MANY), lambda x: triton_ops.contiguous(x.T), lambda i, c: c * 2 * MANY + i),
    "patches": (
        (ROWS, 30_001, 3),
        lambda x: triton_ops.contiguous(x.transpose(0, 1)),
        lambda j, i, c: (i * 30_001 + j) * 3 + c,
    ),
    "repeated": ((COLUMNS,), lambda x: triton_ops.expand(x, [ROWS, -1]), lambda i, j: j),
    "spread": ((ROWS, 1), lambda x: triton_ops.expand(x, [-1, COLUMNS]), lambda i, j: i),
    "stacked": ((2 * MANY + 1,), lambda x: triton_ops.stack([x[1:], x[:-1]]), lambda c, i: i + 1 - c),
    "woven": ((2 * MANY + 16,), lambda x: triton_ops.stack([x[16:], x[:-16]], 1), lambda i, c: i + 16 - 16 * c),
}


@interpreted
@pytest.mark.parametrize(("shape", "function", "source"), COPIES.values(), ids=COPIES)
def test_copies_of_over_2_to_the_32_elements(shape, function, source):
    x = huge(*shape)
    with first_middle_and_last_programs(x) as sample:
        out = function(x)
    assert out.numel() > 1 << 32
    indices = written_indices(sample, out)
    np.testing.assert_array_equal(out.numpy()[indices], content(source(*indices)))


@interpreted
@pytest.mark.parametrize("axis", [0, 1], ids=["list", "weave"])
def test_pieces_of_over_2_to_the_32_elements(axis):
    x = huge(2, 2 * MANY + 1) if axis == 0 else huge(2 * MANY + 1, 2)
    with first_middle_and_last_programs(x) as sample:
        pieces = triton_ops.unstack(x, axis)
    written = [np.concatenate(sample.elements(piece, stored=True)) for piece in pieces]
    assert (written[0].min(), written[-1].max()) == (0, 2 * MANY)
    for position, (piece, at) in enumerate(zip(pieces, written, strict=True)):
        np.testing.assert_array_equal(piece.numpy()[at], content(position * x.stride(axis) + at * x.stride(1 - axis)))


def slices_of(x, axis, kept):
    return content(kept[:, None] * x.stride(1 - axis) + np.arange(x.shape[axis]) * x.stride(axis))


SHORT_SLICES = [((MANY // 8, 33), 1), ((33, MANY // 8), 0), ((4 * MANY, 3), 1), ((2, 4 * MANY + 1), 0)]


@interpreted
@pytest.mark.parametrize("op", ["sum", "amin"])
@pytest.mark.parametrize(("shape", "axis"), SHORT_SLICES, ids=str)
def test_reductions_of_over_2_to_the_32_elements(shape, axis, op):
    x = huge(*shape)
    with first_middle_and_last_programs(x) as sample:
        out = getattr(triton_ops, op)(x, axis)
    (kept,) = written_indices(sample, out)
    np.testing.assert_array_equal(out.numpy()[kept], getattr(np, op)(slices_of(x, axis, kept), 1))


@interpreted
@pytest.mark.parametrize(("shape", "axis"), SHORT_SLICES, ids=str)
def test_tie_gradients_of_over_2_to_the_32_elements(shape, axis):
    x = huge(*shape)
    # The first element of each slice serves as its extremum, so every slice has a tie.
    out, out_grad = x.select(axis, 0), huge(shape[1 - axis])
    with first_middle_and_last_programs(x, out_grad) as sample:
        x_grad = triton_ops.amax_grad(x, out, out_grad, axis)
    indices = written_indices(sample, x_grad)
    kept, along = indices[1 - axis], indices[axis]
    slices = slices_of(x, axis, kept)
    ties = slices == slices[:, :1]
    expected = np.trunc(content(kept) / ties.sum(1)) * ties[np.arange(kept.size), along]
    np.testing.assert_array_equal(x_grad.numpy()[indices], expected)


def check_spans(sample, x, stored=False):
    """Each program covers one unbroken span, the first from the start of x and the last to its end."""
    spans = [np.unique(covered) for covered in sample.elements(x, stored=stored)]
    assert len(spans) == 3 and all(span[-1] - span[0] + 1 == span.size for span in spans)
    assert (spans[0][0], spans[-1][-1]) == (0, x.numel() - 1)
    return np.concatenate(spans)


@interpreted
def test_sum_of_one_slice_of_over_2_to_the_32_elements():
    x = huge(ROWS * COLUMNS)
    # So many multiprocessors give each program a short span. Programs that do not run add 0.
    with first_middle_and_last_programs(x, multiprocessors=1 << 12) as sample:
        total = triton_ops.sum(x)
    assert total.item() == content(check_spans(sample, x)).sum(dtype=np.int64)


@pytest.mark.slow
@interpreted
def test_tie_gradient_of_one_slice_of_over_2_to_the_32_elements():
    x = huge(ROWS * COLUMNS)
    ties = [1, x.numel() - 2]
    x[ties] = 7
    with force_config(LARGEST), first_middle_and_last_programs(multiprocessors=1 << 12) as sample:
        x_grad = triton_ops.amax_grad(x, x.new_tensor(7), x.new_tensor(100))
    (written,) = written_indices(sample, x_grad)
    np.testing.assert_array_equal(np.sort(written), check_spans(sample, x_grad, stored=True))
    np.testing.assert_array_equal(x_grad.numpy()[written], 50 * np.isin(written, ties))


@pytest.mark.gpu
def test_whole_tensors_of_over_2_to_the_32_elements():
    needs_gpu_memory(6 * ROWS * COLUMNS)
    x = torch.randint(0, 100, (ROWS, COLUMNS), dtype=torch.int8, device=DEVICE)
    x[0, 1] = x[-1, -1] = 127
    with kernels_run():
        assert torch.equal(triton_ops.contiguous(x.T), x.T)
        assert torch.equal(triton_ops.stack(triton_ops.unstack(x[:, 1:].view(ROWS, -1, 2), 2), 2).flatten(1), x[:, 1:])
        assert triton_ops.sum(x).item() == sum(rows.sum().item() for rows in x.split(1024))
        x_grad = triton_ops.amax_grad(x, triton_ops.amax(x), x.new_tensor(8))
    assert x_grad[0, 1] == x_grad[-1, -1] == 4
    x_grad[0, 1] = x_grad[-1, -1] = 0
    assert not x_grad.any()
