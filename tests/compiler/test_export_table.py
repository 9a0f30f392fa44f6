"""`export_decompositions`: programs with our ops become plain ATen."""

import pytest
import torch
from torch.export import Dim

import triton_ops
from tests.ops.pytorch.test_export import Module
from tests.support import DEVICE, assert_equal, kernels_run, randn, run_python
from tests.support.packages.generation import Model
from tests.support.promises import PROMISES, check_promise
from tests.support.samples import every_op

LOAD_WITHOUT_US = """
import sys
sys.modules["triton_ops"] = None
import torch
x, expected = torch.load(f"{sys.argv[1]}/data.pt")
torch.testing.assert_close(torch.export.load(f"{sys.argv[1]}/plain.pt2").module()(x), expected)
"""


def plain(function, x, table=None, **options):
    program = torch.export.export(Module(function), (x,), **options)
    assert "phi_triton" in program.graph_module.code
    program = program.run_decompositions(table or triton_ops.export_decompositions())
    assert "phi_triton" not in program.graph_module.code
    return program


def test_the_table_has_every_private_op_that_the_dispatcher_knows():
    """One that writes is traced as its functional form."""
    schemas = [schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("phi_triton::_")]
    private = {schema.name for schema in schemas if not schema.is_mutable}
    assert "phi_triton::_pad_into_functional" in private
    assert private <= {op.name() for op in triton_ops.export_decompositions()}


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_an_extremum_that_counts_its_ties(dtype):
    def function(x):
        return torch.ops.phi_triton._counted_extremum(x, "absmax", [1], False, dtype)

    x = torch.tensor([[1, -3, 3], [2, 0, 1]], dtype=torch.float16, device=DEVICE)
    expected = x.new_tensor([3, 2], dtype=dtype), x.new_tensor([2, 1], dtype=torch.int64)
    assert_equal(plain(function, x).module()(x), expected)


def test_a_roll_of_a_length_that_depends_on_data():
    def function(x):
        rows = x[x[:, 0] > 0]
        return triton_ops.roll(rows, [2, -1], [0, 1]), triton_ops.roll(rows.t(), 5)

    module = plain(function, randn(6, 4)).module()
    for x in (randn(6, 4), randn(6, 4).abs(), -randn(6, 4).abs()):
        assert_equal(module(x), function(x))


def test_inductor_keeps_the_rounding_of_a_plain_program():
    function, make = PROMISES["casts"]
    program = torch.export.export(Model(function), make()).run_decompositions(triton_ops.export_decompositions())
    compiled = torch.compile(program.module(), fullgraph=True)
    check_promise(compiled, function, make)


def writes(x):
    out = x.new_zeros(4, 8, dtype=torch.float16)
    triton_ops.flip(x, 1, out=out[1:, :4])
    triton_ops.copy_(out[:1], x[:2].reshape(8))
    return out, triton_ops.concat([x[:, :1], x], 1, out=torch.empty(3, 5, device=x.device))


def test_writes_views_and_gradients():
    def function(x):
        reduced = triton_ops.amax(triton_ops.roll(x, 1, 1), 1) + triton_ops.max_with_index(x, 1)[0]
        return reduced, triton_ops.reshape(x.t(), [-1]), *writes(x.detach())

    x = randn(3, 4, requires_grad=True)
    module = plain(
        function, x.detach(), {**torch.export.default_decompositions(), **triton_ops.export_decompositions()}
    ).module()
    with kernels_run(0):
        actual = module(x)
    expected = function(x)
    assert_equal(actual, expected)
    assert_equal(*[torch.autograd.grad(outputs[0].sum(), x) for outputs in (actual, expected)])


@pytest.mark.slow
def test_every_op_runs_where_this_package_is_absent(tmp_path):
    sizes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    torch.export.save(
        plain(every_op, randn(3, 4, 6, dtype=torch.float64), dynamic_shapes=sizes), tmp_path / "plain.pt2"
    )
    x = randn(5, 7, 6, dtype=torch.float64)
    torch.save((x, every_op(x)), tmp_path / "data.pt")
    run_python("-c", LOAD_WITHOUT_US, str(tmp_path), interpret=False)


@pytest.mark.slow
def test_fp8_ops():
    def function(x):
        q, scale, *transposed = triton_ops.fp8_quantize_pair(x, [1, 32])
        stacked = triton_ops.fp8_stack_quantize([x, x], [32, 32])
        pieces, scales = triton_ops.fp8_split_quantize(x, [32, 32], [1, 32])
        swizzled = triton_ops.fp8_quantize(x, [1, 32], power_of_two=True, scale_layout="mx")
        results = *transposed, *stacked, *pieces, *scales, *swizzled, triton_ops.fp8_dequantize(q, scale, [1, 32])
        return [result.float() for result in results]

    x = randn(40, 64)
    assert_equal(plain(function, x).module()(x), function(x))
