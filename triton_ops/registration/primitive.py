"""What a primitive declares, and how the declaration is carried out."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.fx import traceback

from triton_ops._compat.autograd import strided
from triton_ops._compat.tensors import is_fake, read_address
from triton_ops.dtypes import as_words
from triton_ops.registration.destinations import ready_to_write
from triton_ops.registration.library import Signature, key_head
from triton_ops.runtime.calls import Buffer, Job, PreparedCall, Step, layout_of, results_of
from triton_ops.runtime.errors import BuildError
from triton_ops.runtime.executor import Executor
from triton_ops.runtime.launcher import Runtime, active
from triton_ops.tiling.launch import Plan
from triton_ops.tiling.layout import Layout


class Fusion(enum.Enum):
    """What a call's `lower` does, if Inductor may compile that in place of the kernel."""

    KEPT = enum.auto()  # it may not
    MOVES = enum.auto()  # each element of a result is one of an input's, or a constant
    CUTS = enum.auto()  # it moves, and each result is a copy of a view
    COMPUTES = enum.auto()  # arithmetic, on one read of each input
    REREADS = enum.auto()  # arithmetic that reads x twice. It is fused only with a loop that computes or reads x
    SELECTS = enum.auto()  # an extremum. It is kept if a call that `FINDS_SELECTED` reads its result
    FINDS_SELECTED = enum.auto()  # an extremum's gradient, which must see the values that the extremum saw. It is kept


KEEPS_KERNEL = "phi_triton.keeps_kernel"


def keeping_kernels() -> contextlib.AbstractContextManager[None]:
    """The calls that are traced inside are never fused, nor are their gradients. Their nodes are so annotated."""
    return traceback.annotate({KEEPS_KERNEL: True})


class Primitive:
    """An op with a kernel. A subclass is a dataclass whose fields are the options of its schema.

    What a call does on a device is declared by `allocate`, `fill` and `plan`, which see layouts and never values. So a
    later call with the same layouts can repeat it exactly. A list arrives in each method as separate tensors.
    """

    op: ClassVar[Any]
    signature: ClassVar[Signature]
    elementwise: ClassVar[bool] = False  # so a tensor that it writes may be a source as well
    overwrites: ClassVar[bool] = False  # it writes every element of its destinations, and reads none
    functional: ClassVar[type["Primitive"]]  # of one that writes: what stands for it in a traced graph
    record: ClassVar[Callable[..., Any]]  # (primitive, run, *tensors): `run()`, as a node of autograd's graph
    linear: ClassVar[bool] = False  # in its tensors, so that it is its own `jvp`
    repeatable: ClassVar[bool]  # a launch may be run again, as in tuning. One that adds in place may not
    shares_unbatched: ClassVar[bool] = False  # under vmap, a tensor that has no batch gets one of size 1
    differentiable: ClassVar[bool] = True  # if not, its results record no gradient, and `lower` must detach
    indices: ClassVar[tuple[int, ...]] = ()  # positions of integers that may be plain beside DTensors, as replicas
    # A method that runs in place of a plan, where the kernel is PyTorch's. Its op returns the result, not a request.
    delegate: ClassVar[Callable[..., Any] | None] = None

    def allocate(self, *tensors: Any) -> Any:
        """The uninitialised result, row-major: None, a tensor, or a list or tuple of them. Sizes may be symbolic."""
        raise NotImplementedError

    def fits(self, *tensors: Any) -> bool:
        """Whether the shapes agree with each other and with the options, so that a kernel stays within its tensors.

        The op has checked that. But where its check pins a size that depends on data, PyTorch compiles it away.
        """
        raise NotImplementedError

    def check_values(self, *tensors: Any) -> None:
        """Raise where a kernel would fail an assertion, as for an index out of range. It runs before `lower` does."""

    def fill(self, layouts: Sequence[Any]) -> complex | None:
        """A value that PyTorch writes to all results before any kernel runs. `layouts` are as for `jobs`."""
        return None

    def plan(self, layouts: Sequence[Layout]) -> Plan:
        """From the layouts of the tensors that are not None, and then of the results. None of them is empty."""
        raise NotImplementedError

    def jobs(self, layouts: Sequence[Any]) -> Iterable[Job | Buffer | Step]:
        """For a primitive with several plans. Here a layout may be empty, or None for a tensor that is."""
        positions = None
        if None in layouts:
            positions = [position for position, layout in enumerate(layouts) if layout]
            layouts = [layouts[position] for position in positions]
        for layout in layouts:
            if 0 in layout.shape:
                return ()
        return () if self.delegate else (Job(self.plan(layouts), positions),)

    def lower(self, *tensors: Any) -> Any:
        """The same in plain PyTorch, for devices without kernels, fusion and export. Sizes may be symbolic.

        Results are fresh, and laid out as by `allocate`, but for the strides of axes of size 1.
        """
        raise NotImplementedError

    def fusion(self, *tensors: Any) -> Fusion:
        """Whether and how this call may be fused in compiled code. The tensors are fake, and sizes may be symbolic.

        The compiler sees to snapshots, rounding and exact division. Any other promise must survive in `lower`.
        """
        return Fusion.KEPT

    def reach(self, *tensors: Any) -> dict[int, int]:
        """For `survey`. By position, the most elements that it touches of each tensor that it need not touch whole."""
        return {}

    def reads_destination(self) -> bool:
        """For `survey`: whether it reads the elements that it writes."""
        return not self.overwrites

    def flops(self, *tensors: Any) -> int:
        """For `survey`, if it multiplies matrices."""
        return 0

    def make_valid(self, *tensors: Any) -> None:
        """Before a saved call is timed on random data: write typical values where those will not do, as in an index.

        Zeros are always in range, but the block sizes that suit them may suit no real index.
        """
        for x in tensors:
            if x is not None and x.dtype in (torch.int32, torch.int64):
                x.zero_()

    def save(self, ctx: Any, result: Any, *tensors: Any) -> None:
        """Keep on `ctx` what `backward` and `jvp` need."""
        ctx.input_shape, ctx.input_dtype = tensors[0].shape, tensors[0].dtype

    def accept(self, gradient: Tensor | None) -> Tensor | None:
        """What `backward` gets in place of a result's gradient, which may be sparse."""
        return None if gradient is None else strided(gradient)

    def backward(self, ctx: Any, *gradients: Any) -> Any:
        """One gradient for each tensor, or a list of them. `ctx.wanted` says which are of use."""
        raise NotImplementedError

    def jvp(self, ctx: Any, *tangents: Any) -> Any:
        """The result's tangent. A primitive that is `linear` inherits this."""
        return self(*tangents)

    def vmap(self, batch: int, *tensors: Any) -> Any:
        """Every tensor has the batch as its axis 0, as must the result."""
        return self.batched(batch)(*tensors)

    def batched(self, batch: int) -> "Primitive":
        """The same with a new axis 0 in every tensor. This is all of `vmap`, if only the options change."""
        raise NotImplementedError

    @property
    def options(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    def __call__(self, *tensors: Any) -> Any:
        return self.op(*self.signature.join(tensors, self.options))

    def on(
        self,
        *tensors: Any,
        before: Callable[[Tensor], Tensor] | None = None,
        after: Callable[[Any], Any] | None = None,
        keep: int | None = None,
    ) -> "Request":
        """The call, left for a public op to return."""
        return Request(self, tensors, before, after, keep)


class Request(NamedTuple):
    """A public op's result: a primitive on some tensors. If those are the op's own, later calls skip the op's code.

    `before` changes each tensor's shape and strides, and `after` the result's. Neither may do more, or move its start.
    With `keep`, the op returns only the result at that position.
    """

    primitive: Primitive
    tensors: Sequence[Any]
    before: Callable[[Tensor], Tensor] | None = None
    after: Callable[[Any], Any] | None = None
    keep: int | None = None

    def inputs(self) -> Sequence[Any]:
        return self.tensors if self.before is None else [x if x is None else self.before(x) for x in self.tensors]

    def finish(self, result: Any) -> Any:
        return result if self.after is None else self.after(result)

    def run(self) -> Any:
        result = self.finish(self.primitive(*self.inputs()))
        return result if self.keep is None else result[self.keep]


def keep(ctx: Any, *tensors: Tensor | None) -> None:
    """Save tensors for both `backward` and `jvp`."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def first_tensor(tensors: Sequence[Any]) -> Tensor:
    return tensors[0] if tensors[0] is not None else next(x for x in tensors if x is not None)


def prepare(request: Request, executor: Executor, addresses: Sequence[int]) -> tuple[PreparedCall, Sequence[Tensor]]:
    """Plan a call whose tensors start at `addresses`. Also returns the results for its first run to write."""
    primitive, inputs = request.primitive, request.inputs()
    allocated = primitive.allocate(*inputs)
    layouts = [x if x is None else layout_of(x, address) for x, address in zip(inputs, addresses, strict=True)]
    # Allocators align what they return.
    layouts += [layout_of(x, 0) for x in results_of(allocated)]
    result = request.finish(allocated)
    if request.before is not None or request.after is not None:
        _check_unmoved([*request.tensors, *results_of(allocated)], [*inputs, *results_of(result)])
    call = PreparedCall(executor, tuple(primitive.jobs(layouts)), primitive.fill(layouts), result, primitive.repeatable)
    return call, results_of(result)


def _check_unmoved(tensors: Sequence[Any], views: Sequence[Any]) -> None:
    for x, view in zip(tensors, views, strict=True):
        if x is not view and (
            read_address(x) != read_address(view) or x.dtype != view.dtype or view.is_conj() or view.is_neg()
        ):
            raise AssertionError("a request's `before` and `after` may change only shapes and strides")


def _check_fit(primitive: Primitive, tensors: Sequence[Any]) -> None:
    if not primitive.fits(*tensors):
        shapes = [x if x is None else list(x.shape) for x in tensors]
        raise RuntimeError(f"phi_triton: runtime assertion failed: tensors of shapes {shapes} do not fit {primitive}")


def run_plainly(primitive: Primitive, tensors: Sequence[Any]) -> Any:
    """`lower`, with exactly the strides that a kernel's results have."""

    def like(blank: Tensor, x: Tensor) -> Tensor:
        if x.stride() == blank.stride():
            return x.detach()
        as_words(blank).copy_(as_words(x))
        return blank

    primitive.check_values(*tensors)
    result, blanks = primitive.lower(*tensors), primitive.allocate(*tensors)
    return like(blanks, result) if isinstance(blanks, Tensor) else blanks and type(blanks)(map(like, blanks, result))


def execute(primitive: Primitive, tensors: Sequence[Any]) -> Any:
    """Run a primitive on tensors that nothing stands between: no autograd, mode, subclass or lazy flag."""
    if primitive.delegate is not None:
        _check_fit(primitive, tensors)
        return primitive.delegate(*tensors)
    if primitive.signature.written:
        tensors = ready_to_write(primitive.signature.written, tensors, primitive.elementwise)
    runtime = active.runtime
    if not (runtime.given_up and (type(primitive), first_tensor(tensors).device) in runtime.given_up):
        try:
            return run_ready(primitive, tensors)
        except BuildError as error:
            if not runtime.gives_way:
                raise
            runtime.give_up(type(primitive), first_tensor(tensors).device, error)
    _check_fit(primitive, tensors)
    return run_plainly(primitive, tensors)


def run_ready(primitive: Primitive, tensors: Sequence[Any]) -> Any:
    """`execute`, once the tensors are ready to be written."""
    runtime = active.runtime
    executor = runtime.executor_for(first_tensor(tensors).device)
    if executor is None:
        _check_fit(primitive, tensors)
        if runtime.rehearses:
            rehearse(runtime, primitive, tensors, primitive.allocate(*tensors))
        return run_plainly(primitive, tensors)
    repeat, addresses, key = runtime.calls.find(key_head(type(primitive), False, primitive.options), tensors)
    if repeat is not None:
        return repeat(tensors, addresses)
    _check_fit(primitive, tensors)
    call, results = prepare(Request(primitive, tensors), executor, addresses)
    runtime.calls.add(key, functools.partial(call.run, runtime), len(tensors) + len(results))
    return call.run(runtime, tensors, addresses, results)


def rehearse(runtime: Runtime, primitive: Primitive, tensors: Sequence[Any], result: Any) -> None:
    if is_fake(first_tensor(tensors)):
        return

    def layout(x: Tensor) -> Layout:
        # A meta tensor has no address, and allocators align storage.
        return layout_of(x, int(x.storage_offset()) * x.itemsize if x.is_meta else read_address(x))

    for job in primitive.jobs([x if x is None else layout(x) for x in (*tensors, *results_of(result))]):
        if not isinstance(job, Buffer):
            runtime.steps.append(job.plan if isinstance(job, Job) else job.cost)
