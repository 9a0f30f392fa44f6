"""The one way an op enters `torch.library`.

A public op is a composite: it checks its arguments, then asks for a view or a primitive. A primitive is opaque to
`torch.compile`, reads strides when it runs, and has its own gradient, forward-mode and vmap rules.
"""

from triton_ops.registration.composite import View, composite, under_cuda_autocast
from triton_ops.registration.library import NAMESPACE
from triton_ops.registration.primitive import Fusion, Primitive, Request, keep
from triton_ops.registration.rules import PRIMITIVES, register

__all__ = [
    "NAMESPACE",
    "PRIMITIVES",
    "Fusion",
    "Primitive",
    "Request",
    "View",
    "composite",
    "keep",
    "register",
    "under_cuda_autocast",
]
