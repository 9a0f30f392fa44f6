"""The public ops: schemas and argument rules. Importing this package registers them."""

from triton_ops.ops import broadcast, lists, reductions, reorder, reshape

__all__ = ["broadcast", "lists", "reductions", "reorder", "reshape"]
