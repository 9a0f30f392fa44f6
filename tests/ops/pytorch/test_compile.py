import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import triton_ops
from tests.support import DEVICE, as_list, assert_equal, kernels_run, randn, small_integers
from tests.support.samples import CASES, every_op, ops


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()


def outputs_and_gradient(function, x):
    outputs = as_list(function(x))
    weights = [torch.arange(out.numel(), device=DEVICE).view(out.shape).cos().to(out.dtype) for out in outputs]
    return outputs, torch.autograd.grad(outputs, x, weights)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", CASES)
def test_new_sizes_cause_no_recompile(name):
    ours, theirs = CASES[name]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: ours(x.sin()), fullgraph=True, dynamic=True, backend=counter)
    # The last has slices long enough for the forward pass to count their ties.
    for shape in [(3, 4, 6), (7, 3, 6), (5, 5, 6), (2, 260, 6)][: 3 if name == "amax-counted" else 4]:
        x = small_integers(*shape, dtype=torch.float64, requires_grad=True)
        with kernels_run(0 if name.endswith("-view") else None):
            actual = outputs_and_gradient(compiled, x)
        assert_close(actual, outputs_and_gradient(lambda x: theirs(x.sin()), x))
    assert counter.frame_count == 1


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_runs_every_op_forward_and_backward(dynamic):
    compiled = torch.compile(lambda x: every_op(x * 2), fullgraph=True, dynamic=dynamic)
    x = small_integers(3, 4, 6, dtype=torch.float64, requires_grad=True)
    with triton_ops.fuse_copies(False), kernels_run() as launches:
        actual = outputs_and_gradient(compiled, x)
    assert_close(actual, outputs_and_gradient(lambda x: every_op(x * 2, which=1), x))
    assert {launch.kernel for launch in launches} >= {"strided_copy", "weave", "reduce", "tie_gradient"}


@pytest.mark.slow
def test_the_gradient_of_a_slice_of_a_dynamic_size_that_turns_out_equal_to_another():
    def step(a, b, w):
        return (w * triton_ops.strided_slice(a, [0], [1], [3], [1]) * 2).sum(), a + b

    compiled, w = torch.compile(step, fullgraph=True), randn(1).requires_grad_()
    for rows in (6, 9):
        a, b = small_integers(rows, 4), small_integers(rows, 4)
        for x in (a, b):
            torch._dynamo.mark_dynamic(x, 0)
        assert_equal(torch.autograd.grad(compiled(a, b, w)[0], w)[0], 2 * a[1:3].sum().view(1))


def test_saved_tensors_may_have_both_names_of_a_dynamic_size():
    def step(a, b, w):
        return (w * triton_ops.flip(a, 0)).sum() + (w * b).sum(), a + b

    a, b, w = small_integers(6, 4), small_integers(6, 4), randn(1).requires_grad_()
    for x in (a, b):
        torch._dynamo.mark_dynamic(x, 0)
    with kernels_run():
        loss, _ = torch.compile(step, fullgraph=True, backend="aot_eager")(a, b, w)
    assert_equal(torch.autograd.grad(loss, w)[0], (a + b).sum().view(1))


@pytest.mark.parametrize("dynamic", [False, True])
def test_writing_through_a_compiled_view_changes_the_base(dynamic):
    def write(x):
        triton_ops.reshape(x, [-1, 2]).add_(1)
        triton_ops.strided_slice(x, [1], [0], [4], [2]).mul_(3)
        return triton_ops.flatten(x)

    x = randn(3, 4)
    expected = x + 1
    expected[:, ::2] *= 3
    with kernels_run(0):
        view = torch.compile(write, fullgraph=True, dynamic=dynamic)(x)
    assert_equal(x, expected)
    assert view.data_ptr() == x.data_ptr()


def test_the_choice_of_view_or_copy_follows_the_strides():
    compiled = torch.compile(lambda x: ops.reshape(x, [-1]), fullgraph=True, dynamic=True, backend="aot_eager")
    for x, launches in [(randn(3, 4), 0), (randn(4, 3).t(), 1), (randn(5, 7), 0)]:
        with kernels_run(launches):
            assert_equal(compiled(x), x.reshape(-1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_half_precision_gradient_that_stock_compile_turns_to_nan(dtype):
    x = randn(200, 5, dtype=dtype, requires_grad=True)
    with kernels_run(2):
        torch.compile(lambda x: ops.amax(x * 1.7, 1).sum(), fullgraph=True)(x).backward()
    assert_close(x.grad, torch.autograd.grad((x * 1.7).amax(1).sum(), x)[0])


@pytest.mark.parametrize("target", [[0, -1], [-1, 0]])
def test_a_zero_beside_a_size_that_depends_on_data_is_asserted(target):
    compiled = torch.compile(lambda x: ops.reshape(x[x[:, 0] > 0], target), fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(3, 4, device=DEVICE)).shape == (3, 4)
    with pytest.raises(RuntimeError, match="assertion failed"):
        compiled(torch.zeros(3, 4, device=DEVICE))


def test_a_size_that_depends_on_data_never_gives_another_shape_than_eager():
    def function(x, parts):
        return ops.reshape(x, [parts.sum().item(), 4]) + 1

    compiled, x = torch.compile(function, fullgraph=True, backend="aot_eager"), randn(3, 4)
    assert compiled(x, torch.tensor([1, 2])).shape == (3, 4)
    for special in (0, -1):
        with pytest.raises(RuntimeError, match="assertion failed"):
            compiled(x, torch.tensor([special, 0]))


def test_a_bad_argument_is_reported_under_compile():
    with pytest.raises(Exception, match=r"phi_triton\.expand: x of shape \[2, 3\]"):
        torch.compile(lambda x: ops.expand(x, [4, 3]), fullgraph=True, backend="aot_eager")(randn(2, 3))


def test_dynamo_leaves_the_implementation_alone_in_code_that_it_skips():
    @torch.compiler.disable(recursive=False)
    def skipped(x):
        return ops.amax(x, 1)

    counter, x = CompileCounterWithBackend("eager"), randn(3, 4, requires_grad=True)
    with kernels_run(1):
        assert_equal(torch.compile(lambda x: skipped(x), backend=counter)(x), x.amax(1))
    assert counter.frame_count == 0


@pytest.mark.parametrize("backend", ["inductor", "phi_triton"])
def test_a_negative_view_keeps_its_sign(backend):
    def step(x, out, w):
        triton_ops.copy_(out[1:], triton_ops.flip(x[1:], 0))
        return triton_ops.amax(x * w, 1)

    parts = randn(2, 4, 6, 2).round()

    def outcome(function, is_negative):
        z, w = torch.view_as_complex(parts.clone()), torch.tensor([2.0], device=DEVICE, requires_grad=True)
        x, out = (z.conj() if is_negative else z).imag
        result = function(x, out, w)
        return result, z, torch.autograd.grad(result.sum(), w)

    compiled = torch.compile(step, backend=backend, fullgraph=True)
    for is_negative in (True, False, True):
        assert_equal(outcome(compiled, is_negative), outcome(step, is_negative))
