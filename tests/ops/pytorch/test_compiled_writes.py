import math
import re

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code

import triton_ops
from tests.ops.copy.test_destinations import buffer_for, expected_buffer, window_of
from tests.support import DEVICE, assert_equal, kernels_run, randn, small_integers
from tests.support.samples import WRITES, ops
from triton_ops.compiler.switch import setting


@pytest.fixture
def fuse():
    """What `fuse_copies` is given, where a test does not say."""
    return None


@pytest.fixture(autouse=True)
def _fresh_dynamo(fuse):
    torch._dynamo.reset()
    with triton_ops.fuse_copies(fuse):
        yield


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", WRITES)
def test_new_sizes_cause_no_recompile(name):
    counter = CompileCounterWithBackend("aot_eager")
    write = torch.compile(
        lambda x, buffer: WRITES[name][0](x * 1, window_of(buffer)), fullgraph=True, dynamic=True, backend=counter
    )
    for shape in [(5, 3, 6), (7, 9, 6)]:
        x = small_integers(*shape)
        buffer = buffer_for(x)
        with kernels_run(1):
            write(x, buffer)
        assert_equal(buffer, expected_buffer(name, x))
    assert counter.frame_count == 1


BACKENDS = pytest.mark.parametrize(
    "backend, fuse", [("aot_eager", False), ("inductor", False), pytest.param("inductor", True, marks=pytest.mark.slow)]
)
KEPT_OR_FUSED = pytest.mark.parametrize("fuse", [False, pytest.param(True, marks=pytest.mark.slow)])


def unless_fused(launches):
    return kernels_run(0 if setting() else launches)


def tensor(values):
    return torch.tensor(values, device=DEVICE, dtype=torch.float32)


def counting(*shape):
    return torch.arange(math.prod(shape), device=DEVICE).float().view(shape)


def in_one_launch_each(function, *arguments, launches=1, **options):
    """Inductor's code allocates nothing and has no kernel of its own."""
    with kernels_run(launches):
        result, (code,) = run_and_get_code(torch.compile(function, fullgraph=True, **options), *arguments)
    assert not re.search(r"= empty_strided|= async_compile\.|_functional\.default\(", code), code
    return result


@BACKENDS
@pytest.mark.parametrize("name", WRITES)
def test_each_layer_of_a_cache_is_written_where_it_lies(name, backend):
    write = torch.compile(lambda x, layer: WRITES[name][0](x, layer[1:3]), fullgraph=True, backend=backend)
    cache, x = torch.zeros(3, 4, 3, 6, device=DEVICE), small_integers(2, 3, 6)
    expected = cache.clone()
    for layer in (1, 0, 2):
        with unless_fused(1):
            write(x + layer, cache[layer])
        expected[layer, 1:3] = WRITES[name][1](x + layer)
        assert_equal(cache, expected)


POSITIONS = {
    "index": lambda c, i, p: c[i],
    "slice": lambda c, i, p: c[i : i + 1, 1:],
    "item": lambda c, i, p: c[p.item()],
    "narrow": lambda c, i, p: c.narrow(0, p.item(), 1),
}


@BACKENDS
@pytest.mark.parametrize("name", POSITIONS)
def test_a_position_moves(name, backend):
    def step(c, i, p, value):
        return triton_ops.copy_(POSITIONS[name](c, i, p), value)

    write = torch.compile(step, fullgraph=True, backend=backend)
    storage, expected = torch.zeros(2, 5, 3, device=DEVICE), torch.zeros(2, 5, 3, device=DEVICE)
    for i in range(4):
        with unless_fused(1):
            written = write(storage[1], i, torch.tensor(i), tensor(i + 1))
        place = POSITIONS[name](expected[1], i, torch.tensor(i)).fill_(i + 1)
        assert_equal((storage, written, written.storage_offset()), (expected, place, place.storage_offset()))


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_writes_into_a_slice_without_copying_the_buffer(dynamic):
    def step(cache, keys, rope, i):
        length = keys.shape[1]
        triton_ops.copy_(cache[:, :, i : i + length], keys.transpose(1, 2))
        triton_ops.concat([rope, rope], 3, out=cache[:, :, :2])
        triton_ops.tile(rope, [2], out=cache[:, :, 10:12])
        triton_ops.copy_(cache[1, 0, 20], cache[0, 1, i])
        return triton_ops.copy_(cache.view(-1, 8)[30], keys[0, 0, 0])

    cache, keys, rope = torch.zeros(2, 3, 64, 8, device=DEVICE), randn(2, 5, 3, 8), randn(2, 3, 2, 4)
    expected = cache.clone()
    row = step(expected, keys, rope, 3)
    assert_equal(in_one_launch_each(step, cache, keys, rope, 3, launches=5, dynamic=dynamic), row)
    assert_equal(cache, expected)


@pytest.mark.parametrize("name", ["item", "narrow"])
def test_nor_at_a_position_that_a_tensor_holds(name):
    def step(c, p, value):
        triton_ops.copy_(POSITIONS[name](c, None, p), value)

    cache = torch.zeros(4, 2, device=DEVICE)
    in_one_launch_each(step, cache, torch.tensor(2), tensor(7))
    assert_equal(cache[:, 0], tensor([0, 0, 7, 0]))


@KEPT_OR_FUSED
@pytest.mark.parametrize("start", [0, 1])
def test_the_backward_pass_leaves_the_destination_alone(start):
    def loss(w, buffer, source):
        triton_ops.copy_(buffer[start:] if start else buffer, source)
        return (w * buffer * 2).sum()

    w, buffer = tensor([1] * 4).requires_grad_(), tensor([3, 0, 0, 0])
    with unless_fused(1):
        torch.compile(loss, fullgraph=True)(w, buffer, tensor([3] * (4 - start))).backward()
    assert_equal((buffer, w.grad), (tensor([3] * 4), tensor([6] * 4)))


READS = {
    "clone": lambda x: x.clone(),
    "view of a clone": lambda x: x.t().clone()[1:],
    "computed": lambda x: x[1:].square(),
    "cast": lambda x: triton_ops.cast(x, x.dtype),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("backend, dynamic", [("aot_eager", True), ("inductor", False)])
@pytest.mark.parametrize("read", READS)
def test_a_gradient_sees_what_a_buffer_held_before_it_was_overwritten(read, backend, dynamic):
    def loss(w, queue, new):
        before = (w * READS[read](queue) * 2).sum()
        triton_ops.copy_(queue[:-1], new)
        return before

    def outcome(function, gap):
        w, queue = tensor([2]).requires_grad_(), counting(4, 3 * gap)[:, ::gap]
        function(w, queue, tensor([1, 1, 1])).backward()
        return w.grad, queue

    compiled = torch.compile(loss, fullgraph=True, backend=backend, dynamic=dynamic)
    for gap in (1, 2):
        assert_equal(outcome(compiled, gap), outcome(loss, gap))


@BACKENDS
def test_overwriting_a_saved_tensor_is_an_error(backend):
    def loss(a, b, source):
        y = (a * b).sum()
        triton_ops.copy_(b, source)
        return y

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.compile(loss, backend=backend)(tensor([1, 1]).requires_grad_(), tensor([1, 1]), tensor([0, 0])).backward()


@BACKENDS
def test_a_detached_view(backend):
    def function(x, source):
        z = (x + 1)[2:].detach()
        triton_ops.copy_(z[0:2], source)
        return z

    with unless_fused(1):
        result = torch.compile(function, fullgraph=True, backend=backend)(tensor([0] * 8), tensor([7, 7]))
    assert_equal(result, tensor([7, 7, 1, 1, 1, 1]))


@KEPT_OR_FUSED
def test_a_cloned_source_is_read_before_it_is_written():
    def function(x, y):
        triton_ops.copy_(x[1:], x[:-1].clone())
        triton_ops.roll(y.clone(), [1], [0], out=y)

    x, y = counting(4), counting(4)
    with unless_fused(2):
        torch.compile(function, fullgraph=True)(x, y)
    assert_equal((x, y), (tensor([0, 0, 1, 2]), tensor([3, 0, 1, 2])))


@BACKENDS
def test_a_view_that_is_written_and_returned(backend):
    def function(x):
        return triton_ops.reshape(x, [-1]).add_(1)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for start in (0, 1):
        x, expected = counting(3, 4), counting(3, 4)
        assert_equal((compiled(x[:, start::2]), x), (function(expected[:, start::2]), expected))


SCALARS = {
    "pad": lambda x, v: triton_ops.pad(x * v, [1, 0], v),
    "derived": lambda x, v: triton_ops.pad(x * v, [1, 0], v * 2 + 1),
    "out": lambda x, v: triton_ops.pad(x * v, [1, 0], v, out=x.new_empty(3)),
}


@KEPT_OR_FUSED
@pytest.mark.parametrize("name", SCALARS)
def test_a_scalar_that_changes(name):
    compiled = torch.compile(SCALARS[name], fullgraph=True)
    for value in (2.0, 3.0, 5.0, 8.0):
        with unless_fused(1):
            result = compiled(tensor([1, 2]), value)
        assert_equal(result, SCALARS[name](tensor([1, 2]), value))


def test_an_exported_program_writes():
    class Model(torch.nn.Module):
        def forward(self, x, out):
            return triton_ops.pad(x, [1, 0, 0, 2], 7, out=out[:, 1:]) + 1

    x, out = randn(3, 4), torch.zeros(4, 7, device=DEVICE)
    program = torch.export.export(Model(), (x, out.clone())).run_decompositions({})
    with kernels_run(1):
        result = program.module()(x, out)
    expected = torch.nn.functional.pad(x, [0, 2, 1, 0], value=7)
    assert_equal((out[:, 1:], result), (expected, expected + 1))


@pytest.mark.parametrize(
    "op, arguments",
    [
        (ops.copy_.default, lambda x: (x[0],)),
        (ops.concat.out, lambda x: ([x[:1], x[1:]],)),
        (ops.stack.out, lambda x: (list(x.unbind(1)), 1)),
        (ops.flip.out, lambda x: (x, [1])),
        (ops.roll.out, lambda x: (x, [1], [1])),
        (ops.roll.out, lambda x: (x, [5])),
        (ops.tile.out, lambda x: (x[:, :2], [2])),
        (ops.pad.out, lambda x: (x[1:], [1, 0, 0, 0], 0, "replicate")),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_opcheck(op, arguments):
    with kernels_run():
        torch.library.opcheck(op, (randn(4, 3, dtype=torch.float16).t(), *arguments(randn(3, 4))))


@KEPT_OR_FUSED
@pytest.mark.parametrize("name", WRITES)
def test_another_input_is_updated_from_the_old_values_of_a_destination(name, fuse):
    def step(x, buffer, previous):
        previous.copy_(buffer + 1)
        WRITES[name][0](x, window_of(buffer))

    x = small_integers(2, 3, 6)
    buffer, previous = buffer_for(x), buffer_for(x)
    with unless_fused(1):
        torch.compile(step, fullgraph=True)(x, buffer, previous)
    assert_equal((buffer, previous), (expected_buffer(name, x), buffer_for(x) + 1))


@KEPT_OR_FUSED
def test_a_write_to_the_diagonal_of_a_tensor_that_was_changed_in_another_shape(fuse):
    def step(x, values):
        x.view(-1).mul_(5)
        triton_ops.copy_(x.diagonal(), values)
        triton_ops.index_add(out := x.diagonal(1), torch.arange(2, device=DEVICE), values[:2], out=out)
        return x + 1

    x, expected = counting(4, 4), counting(4, 4)
    with kernels_run():
        result = torch.compile(step, fullgraph=True)(x, -counting(4))
    assert_equal((result, x), (step(expected, -counting(4)), expected))
