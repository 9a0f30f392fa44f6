"""Grouped-query attention, with our ops for the copies around it: python -m examples.grouped_query_attention"""

import torch
from torch import Tensor

import triton_ops


def share_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, groups, width] to [batch, heads, tokens, width]. One kernel transposes and repeats."""
    batch, tokens, groups, width = x.shape
    repeated = triton_ops.expand(x.transpose(1, 2).unsqueeze(2), [batch, groups, heads // groups, tokens, width])
    return triton_ops.flatten(repeated, 1, 2)  # a view


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Inputs are [batch, tokens, heads, width], with fewer heads for keys and values."""
    heads, width = query.shape[2:]
    scores = query.transpose(1, 2) @ share_heads(key, heads).mT / width**0.5
    mixed = scores.softmax(-1) @ share_heads(value, heads)
    return triton_ops.reshape(mixed.transpose(1, 2), [0, 0, -1])  # a 0 keeps that size


def pytorch_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)
    return mixed.transpose(1, 2).flatten(2)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = [torch.randn(2, 16, heads, 32, device=device, requires_grad=True) for heads in (8, 2, 2)]
    outputs = [function(*inputs) for function in (attention, pytorch_attention)]
    ours, theirs = (torch.cat(torch.autograd.grad(output.square().sum(), inputs), 2) for output in outputs)
    print(f"largest difference from PyTorch in the output:    {(outputs[0] - outputs[1]).abs().max():.1e}")
    print(f"largest difference from PyTorch in the gradients: {(ours - theirs).abs().max():.1e}")


if __name__ == "__main__":
    main()
