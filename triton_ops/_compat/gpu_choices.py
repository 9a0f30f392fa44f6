"""What ATen does with a GPU's tensors, where it differs from what it does with meta ones, or is hidden from a mode."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.nn.functional import linear

from triton_ops._compat.autograd import in_forward_mode
from triton_ops._compat.modes import in_transform
from triton_ops.dtypes import HALF_DTYPES

aten = torch.ops.aten
_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_CUDNN_RNN_DTYPES = (torch.float16, torch.float32, torch.float64)
_LARGEST_FLASH_HEAD = 256

_MADE_OF_OTHERS = frozenset(
    packet.default
    for packet in (
        *(aten.clone, aten._to_copy, aten.stack, aten.repeat, aten.sum, aten.mean),
        *(aten.slice_scatter, aten.select_scatter, aten.diagonal_backward, aten.as_strided_scatter),
    )
)
_ADDED_IN_PLACE = {
    ("IndexBackward0", aten.index_put.default): aten.index_put_.default,
    ("IndexSelectBackward0", aten.index_add.default): aten.index_add_.default,
    ("GatherBackward0", aten.scatter_add.default): aten.scatter_add_.default,
}

_FUSED_BELOW_AUTOGRAD = (aten._fused_rms_norm.default, aten.mish_backward.default, aten.silu_backward.default)
"""They have a CUDA kernel beside their composite, though a CPU build of PyTorch does not list it."""


def is_made_of_others(op: Any, arguments: Any) -> bool:
    """Whether its kernel reaches an op that the drop-in overrides."""
    return op in _MADE_OF_OTHERS or (op in (aten.index_put.default, aten.index_put_.default) and any(arguments[3:]))


def without_a_mode(op: Any, arguments: Any) -> tuple[Any, Any]:
    """A lookup's gradient is added to zeros in place. Only where a mode is watching does PyTorch copy them."""
    node = torch._C._current_autograd_node()
    if node is None or (node.name(), op) not in _ADDED_IN_PLACE:
        return op, arguments
    return _ADDED_IN_PLACE[node.name(), op], (arguments[0].clone(), *arguments[1:])


def ends_in_a_copy(op: Any, x: Tensor) -> bool:
    shuffles = op.overloadpacket in (aten.pixel_shuffle, aten.pixel_unshuffle)
    return not x.is_cpu if shuffles else op.overloadpacket in (aten.constant_pad_nd, aten.slice_backward)


@functools.cache
def is_implicit(op: Any) -> bool:
    if op.namespace not in ("aten", "phi_triton") or op in _FUSED_BELOW_AUTOGRAD:
        return False
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has(_IMPLICIT) and not has(torch._C.DispatchKey.CUDA)


def run_implicit(op: Any, *arguments: Any, **named: Any) -> Any:
    result = FUSED[op](*arguments, **named) if op in FUSED else NotImplemented
    return op._op_dk(_IMPLICIT, *arguments, **named) if result is NotImplemented else result


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Flash attention if it can, else the memory-efficient kernel, else PyTorch's many small ops."""
    tensors = query, key, value
    if not query.is_meta or not all(x.dim() == 4 and x.stride(-1) == 1 for x in tensors):
        return NotImplemented
    if mask is None and query.dtype in HALF_DTYPES and value.shape[-1] == query.shape[-1] <= _LARGEST_FLASH_HEAD:
        return aten._scaled_dot_product_flash_attention(*tensors, dropout, is_causal, scale=scale)[0]
    if query.dtype not in (*HALF_DTYPES, torch.float32) or key.shape[1] != query.shape[1]:
        return NotImplemented
    if mask is not None:
        mask = torch.where(mask, 0.0, query.new_full((), -torch.inf)) if mask.dtype == torch.bool else mask
        mask = mask.expand(*query.shape[:-1], key.shape[-2])
    return aten._scaled_dot_product_efficient_attention(*tensors, mask, True, dropout, is_causal, scale=scale)[0]


def _dropout(x: Tensor, probability: float, train: bool) -> Any:
    fused = x.is_meta and train and 0 < probability < 1 and x.numel() > 0
    return aten.native_dropout(x, probability, train)[0] if fused else NotImplemented


def _softmax(fused: Any, x: Tensor, axis: int, dtype: torch.dtype | None = None) -> Any:
    widens = x.is_meta and x.dtype == torch.float16 and dtype == torch.float32
    return fused(x, axis, True) if widens else NotImplemented


def _whole(op: Any, *arguments: Any) -> Any:
    """Autograd would take it apart."""
    with torch._C._AutoDispatchBelowAutograd():
        return op(*arguments)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shape: list[int], weight: Tensor | None, epsilon: float | None) -> Any:
        result, reciprocal = _whole(aten._fused_rms_norm.default, x, shape, weight, epsilon)
        ctx.shape = shape
        ctx.save_for_backward(x, reciprocal, weight)
        ctx.set_materialize_grads(False)
        return result, reciprocal

    @staticmethod
    def backward(ctx: Any, gradient: Any, _: Any) -> Any:
        x, reciprocal, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad[0:3:2]
        of_x, of_weight = aten._fused_rms_norm_backward(gradient, x, ctx.shape, reciprocal, weight, wanted)
        return of_x, None, of_weight, None


def _rms_norm(x: Tensor, *options: Any) -> Any:
    return NotImplemented if in_transform() or in_forward_mode() else _RmsNorm.apply(x, *options)


def _mish_backward(*tensors: Tensor) -> Any:
    return NotImplemented if torch.is_grad_enabled() else _whole(aten.mish_backward.default, *tensors)


def _recurrent(mode: int, x: Tensor, state: Any, weights: list[Tensor], *options: Any) -> Any:
    """All layers and steps are one call of cuDNN, which numbers the modes."""
    if not x.is_meta or x.dtype not in _CUDNN_RNN_DTYPES:
        return NotImplemented
    _, layers, dropout, train, is_bidirectional, batch_first = options
    hidden, cell = (state, None) if isinstance(state, Tensor) else state
    width = (hidden if cell is None else cell).shape[-1]
    sizes = width, 0 if hidden.shape[-1] == width else hidden.shape[-1], layers
    settings: Any = batch_first, dropout, train, is_bidirectional, [], None
    results = aten._cudnn_rnn(
        x, weights, len(weights) // len(hidden), x.new_empty(0), hidden, cell, mode, *sizes, *settings
    )
    return results[: 2 if cell is None else 3]


def _lstm_cell(x: Tensor, state: list[Tensor], of_x: Tensor, of_state: Tensor, *biases: Tensor | None) -> Any:
    if not x.is_meta:
        return NotImplemented
    return aten._thnn_fused_lstm_cell(linear(x, of_x), linear(state[0], of_state), state[1], *biases)[:2]


def _gru_cell(x: Tensor, state: Tensor, of_x: Tensor, of_state: Tensor, *biases: Tensor | None) -> Any:
    if not x.is_meta:
        return NotImplemented
    return aten._thnn_fused_gru_cell(linear(x, of_x), linear(state, of_state), state, *biases)[0]


FUSED: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.dropout.default: _dropout,
    aten.softmax.int: functools.partial(_softmax, aten._softmax),
    aten.log_softmax.int: functools.partial(_softmax, aten._log_softmax),
    aten._fused_rms_norm.default: _rms_norm,
    aten.mish_backward.default: _mish_backward,
    **{
        packet.input: functools.partial(_recurrent, mode)
        for mode, packet in enumerate((aten.rnn_relu, aten.rnn_tanh, aten.lstm, aten.gru))
    },
    aten.lstm_cell.default: _lstm_cell,
    aten.gru_cell.default: _gru_cell,
}
"""Each returns NotImplemented where a GPU would do as a meta tensor does."""


def _in_cudnns_format(result: Tensor | None, x: Tensor, weight: Tensor) -> Tensor | None:
    formats = {suggest_memory_format(x), suggest_memory_format(weight)} - {torch.contiguous_format}
    if result is None or not formats or x.dtype == torch.float64:
        return result
    return torch.empty_like(result, memory_format=formats.pop())


def _convolution(x: Tensor, weight: Tensor, *rest: Any) -> Any:
    return _in_cudnns_format(aten.convolution(x, weight, *rest), x, weight)


def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    *laid_out, of_bias = aten.convolution_backward(gradient, x, weight, *rest)
    return *[_in_cudnns_format(each, x, weight) for each in laid_out], of_bias


def _recurrent_backward(
    x: Tensor, weights: list[Tensor], _: int, __: Any, hidden: Tensor, cell: Any, *rest: Any
) -> Any:
    of_cell = None if cell is None else torch.empty_like(cell)
    return torch.empty_like(x), torch.empty_like(hidden), of_cell, list(map(torch.empty_like, weights))


def _fused_gru_cell(gates: Tensor, hidden_gates: Tensor, state: Tensor, *biases: Any) -> Any:
    return torch.empty_like(state), state.new_empty(len(state), 5 * state.shape[1])


def _fused_gru_cell_backward(gradient: Tensor, workspace: Tensor, has_bias: bool) -> Any:
    gates = [gradient.new_empty(len(gradient), 3 * gradient.shape[1]) for _ in range(2)]
    biases = [each.new_empty(each.shape[1]) if has_bias else None for each in gates]
    return *gates, torch.empty_like(gradient), *biases


_RESULTS: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten._cudnn_rnn_backward.default: _recurrent_backward,
    aten._ctc_loss_backward.default: lambda gradient, scores, *rest: scores.new_empty(scores.shape),
    aten._thnn_fused_gru_cell.default: _fused_gru_cell,
    aten._thnn_fused_gru_cell_backward.default: _fused_gru_cell_backward,
}
"""Their meta kernels are missing, or give other strides than a GPU's."""


def run(op: Any, *arguments: Any, **named: Any) -> Any:
    return (_RESULTS[op] if op in _RESULTS and arguments[0].is_meta else op)(*arguments, **named)
