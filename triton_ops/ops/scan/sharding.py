"""The DTensor rule for running sums."""

from torch.distributed.tensor import DTensor

from triton_ops.ops.scan.cumsum import RunningSum
from triton_ops.ops.sharding import Rules, Sharded, run_along


def _running_sum(scan: RunningSum, x: DTensor) -> Sharded:
    return run_along(scan, x, scan.axes, linear=x.dtype == scan.term == scan.dtype)


RULES: Rules = {RunningSum: _running_sum}
