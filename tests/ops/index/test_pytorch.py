"""What the shared samples leave out: indices under vmap, writes in compiled code, and sums that must not fuse."""

import re

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code

import triton_ops as ops
from tests.ops.index.calls import ints
from tests.ops.pytorch.test_export import Module
from tests.support import DEVICE, as_list, assert_equal, kernels_run, randn, small_integers


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()


def routed(x, index):
    rows, slots, _, _ = ops.moe_route(index.view(-1, 1), 3, 2)
    return ops.moe_unpermute(ops.moe_permute(x, rows, slots) * 2, rows, slots, x[:, :1])


def messages(x, index):
    order, offsets = ops.group_by(index.abs(), x.shape[0])
    return ops.segment_sum(x, offsets, order, x[:, 0])


def written(x, index):
    """Entries that repeat have equal rows."""
    return ops.index_copy_(x + 0, index, ops.index_select(x * 2, index.abs()), skip_negative=True)


def added_in_place(x, index):
    return ops.index_add(y := x + 0, index, x, skip_negative=True, out=y)


# Each takes an x of [N, H] and N entries from -1 to N - 1.
CALLS = {
    "index_select": lambda x, index: ops.index_select(x, index, skip_negative=True),
    "index_select_grad": lambda x, index: ops.index_select_grad(x.t(), index, x.t(), 1, skip_negative=True),
    "index_add": lambda x, index: ops.index_add(x, index, x * x, 0, 2, skip_negative=True),
    "segment_sum": messages,
    "moe_unpermute": routed,
    "index_copy_": written,
    "index_add in place": added_in_place,
}


def entries(*shape):
    return torch.randint(-1, shape[-1], shape, device=DEVICE)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", CALLS)
def test_vmap_over_the_index(name):
    x, index = small_integers(2, 4, 3), entries(2, 4)
    for in_dims in [(0, 0)] + [(None, 0)] * (name not in ("index_copy_", "index_add in place")):
        given = x if in_dims[0] == 0 else x[0]
        with kernels_run():
            actual = torch.vmap(CALLS[name], in_dims)(given, index)
        assert_equal(actual, torch.stack(list(map(CALLS[name], given.expand_as(x), index))))


@pytest.mark.skipif(DEVICE != "cpu", reason="a failed assertion ends a GPU's context")
def test_under_vmap_a_bad_index_does_not_reach_the_next_table():
    with pytest.raises(IndexError, match="out of range"):
        torch.vmap(ops.index_select)(randn(2, 3), ints([[3], [0]]))


@pytest.mark.parametrize("weighted", [False, True])
def test_gradients_of_segments_with_no_index(weighted):
    inputs = [randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(5, 2), (5,)][: 1 + weighted]]

    def function(x, weights=None):
        return ops.segment_sum(x, ints([1, 3, 3, 4]), None, weights)

    with kernels_run():
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CALLS)
def test_new_lengths_cause_no_recompile(name):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(CALLS[name], fullgraph=True, dynamic=True, backend=counter)
    for length, width in ((5, 3), (2, 6), (70, 4)):
        x, index = small_integers(length, width), entries(length)
        with kernels_run():
            actual = compiled(x, index)
        assert_equal(actual, CALLS[name](x, index))
    assert counter.frame_count == 1


@pytest.mark.slow
@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CALLS)
def test_an_export_with_any_length_and_its_plain_form(name):
    def function(x):
        return CALLS[name](x, x[:, 0].long().clamp(-1, 1))

    sizes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(Module(function), (small_integers(5, 3),), dynamic_shapes=sizes)
    x = small_integers(9, 3)
    expected = function(x)
    with kernels_run():
        assert_equal(program.module()(x), expected)
    with kernels_run(0):
        assert_equal(program.run_decompositions(ops.export_decompositions()).module()(x), expected)


def test_a_plain_sum_by_index_exports_with_any_number_of_rows():
    """Not slow, so that the oldest PyTorch runs it, which cannot add a bool to a symbolic size."""
    test_an_export_with_any_length_and_its_plain_form("index_select_grad")


@pytest.mark.slow
@pytest.mark.parametrize("fuses", [False, True])
def test_compiled_sums_never_become_atomics(fuses):
    def step(table, index):
        rows = ops.index_select(table * 2, index) * 2
        return ops.index_add(table, index, rows).sum() + ops.segment_sum(rows, index[:2].cumsum(0)).sum()

    table, index = torch.ones(3, 8, dtype=torch.bfloat16, device=DEVICE, requires_grad=True), ints([1] * 600)
    with ops.fuse_copies(fuses), kernels_run() as launches:
        _, codes = run_and_get_code(lambda: torch.compile(step, fullgraph=True)(table, index).backward())
    assert len(codes) == 2 and not re.search(r"atomic_add|aten\.index_put", "".join(codes))
    assert sum(launch.kernel == "sum_runs" for launch in launches) >= 3
    assert_equal(table.grad, torch.autograd.grad(step(table, index), table)[0])


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_writes_reach_each_layer_of_a_cache(backend):
    def write(layer, slots, keys):
        ops.index_copy_(layer, slots, keys, skip_negative=True)
        ops.index_add(layer, slots, keys, alpha=2, skip_negative=True, out=layer)

    compiled, cache = torch.compile(write, fullgraph=True, backend=backend), torch.zeros(3, 4, 8, device=DEVICE)
    expected = cache.clone()
    for layer in (1, 0, 2):
        keys = small_integers(2, 8)
        with kernels_run():
            _, codes = run_and_get_code(compiled, cache[layer], ints([-1, layer]), keys)
        expected[layer, layer] = 3 * keys[1]
        assert_equal(cache, expected)
        assert not re.search(r"= empty_strided|_functional\.default\(", "".join(codes)), "the cache is copied"


@pytest.mark.slow
def test_a_compiled_alpha_may_change():
    compiled = torch.compile(lambda x, index, alpha: ops.index_add(x, index, x, alpha=alpha), backend="aot_eager")
    x, index = small_integers(3, 2), ints([1, 1, 0])
    for alpha in (2.0, 3.0, 5.0, 8.0):
        with kernels_run():
            assert_equal(compiled(x, index, alpha), x.index_add(0, index, x, alpha=alpha))


@pytest.mark.slow
@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "name", ["index_select", "index_select_grad", "index_add", "segment_sum", "group_by", "moe_route", "moe_unpermute"]
)
def test_opcheck(name):
    x, index = randn(4, 3, requires_grad=True), ints([2, 0, 2, 3])
    rows, slots, _, _ = ops.moe_route(index.view(2, 2), 4)
    arguments = {
        "index_select": (x, index.view(2, 2)),
        "segment_sum": (x, ints([0, 1, 4]), index, randn(4, requires_grad=True)),
        "group_by": (index, 5),
        "moe_route": (index.view(2, 2), 3, 2),
        "moe_unpermute": (x, rows, slots, randn(2, 2, requires_grad=True)),
    }.get(name, (randn(4, 3), index, x))
    with kernels_run():
        torch.library.opcheck(getattr(torch.ops.phi_triton, name).default, arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_cuda_graph_follows_a_new_index(name):
    x, index, graph = small_integers(5000, 64), entries(5000), torch.cuda.CUDAGraph()
    CALLS[name](x, index)
    with torch.cuda.graph(graph):
        captured = as_list(CALLS[name](x, index))
    index.copy_(entries(5000))
    graph.replay()
    assert_equal(captured, as_list(CALLS[name](x, index)))
