"""The ops of the random programs as a user of PyTorch alone would write them, to tell its limits from ours."""

import torch


def _with_destination(function):
    def call(*arguments, out=None, **options):
        result = function(*arguments, **options)
        return result if out is None else out.copy_(result)

    return call


def _pad(x, margins, value=0.0, mode="constant"):
    """The programs' margins move x one step along its first axis."""
    return torch.cat([torch.full_like(x[:1], value) if mode == "constant" else x[:1], x[:-1]])


reshape, flatten, sum, amax = torch.reshape, torch.flatten, torch.sum, torch.amax
concat, stack, tile, roll, pad = map(_with_destination, (torch.cat, torch.stack, torch.tile, torch.roll, _pad))
flip = _with_destination(lambda x, axis: x.flip(axis))
index_add = _with_destination(lambda x, index, rows, alpha=1: x.index_add(0, index, rows * alpha))


def copy_(out, x):
    return out.copy_(x.clone())


def index_copy_(out, index, rows):
    return out.index_copy_(0, index, rows.clone())


def index_select(x, index):
    return x.index_select(0, index)


def contiguous(x):
    return x.contiguous()


def cast(x, dtype):
    return x.to(dtype, copy=True)


def expand(x, shape):
    return x.expand(shape).clone()


def strided_slice(x, axes, starts, ends, steps):
    return x[starts[0] : ends[0] : steps[0]]


def cumsum(x, axis, reverse):
    return x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
