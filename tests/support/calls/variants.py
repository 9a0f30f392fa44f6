"""Names the compile-time branches that a launch takes, so that a test can show it has reached them all."""

from tests.support.calls.generator import FLOATS, INTEGERS
from triton_ops.families import kernels
from triton_ops.ops.copy.arguments import NOT_PADDED
from triton_ops.tiling.arguments import INTEGER, NO_CONVERSION, Walk
from triton_ops.tiling.pieces import LIST_LENGTHS

_ORDERED = [str(dtype).removeprefix("torch.") for dtype in FLOATS + INTEGERS]
_LOADS = ("word", "word rows", "vector", "transposed", "whole records", "padded records")
# Loops read x in one order of threads, and so never by "word rows".
_LOOP_LOADS = tuple(load for load in _LOADS if load != "word rows")
_WORDS = [f"{size}-byte words" for size in (1, 2, 4, 8)]


def _each(role, variants):
    return [f"{role} {variant}" for variant in variants]


_BY_KERNEL = {
    "strided_copy": [
        *_each("folding", ("flat", "rows", "repeat", "spread", "transpose", "patch", "records")),
        *_each("source access", (*_LOADS, "reverse", "wrap", "descending", "reversed records")),
        *_each("target access", ("word", "word rows", "vector", "whole records", "padded records")),
        *_each("list of", LIST_LENGTHS),
        *_WORDS,
        "gather",
        "scatter",
        "zeros",
        "converts",
        *_each("margins", ("constant", "reflect", "replicate", "circular")),
    ],
    # tests/ops/copy/test_realigned.py reaches the branches of each method.
    "realigned_copy": _each("method", ("runs", "transpose", "periods")),
    "regroup": ["method lists"],
    "weave": [
        *_each("whole access", ("word rows", "vector", "whole records", "padded records")),
        *_each("plane access", ("word", "vector")),
        *_each("planes", ("alike", "unlike", "few", "many")),
        *_WORDS,
        "gather",
        "scatter",
    ],
    "reduce": [
        *_each("source access", _LOOP_LOADS),
        *_each("result access", ("word", "vector")),
        *_each("kind", ("sum", "mean", "amax", "amin", "absmax")),
        *_each("source", _ORDERED),
        *_each("counts", ("none", "first", "second")),
        "converts",
        "padding as an argument",
        *_each("indices", ("in order", "out of order", "of splits")),
        "split",
    ],
    "tie_gradient": [
        *_each("x access", _LOOP_LOADS),
        *_each("x_grad access", ("word", "word rows", "vector", "whole records", "padded records")),
        *_each("counts", ("fused", "known", "split")),
        "from indices",
        *_each("dtype", _ORDERED),
        "nan_equal",
        "absolute",
    ],
    "count_ties": [*_each("x access", ("word", "vector", "transposed")), "nan_equal"],
}
KERNELS = frozenset(_BY_KERNEL)
"""Those that the shared random calls reach. Any other has its calls in its family's folder."""
ALL_VARIANTS = frozenset(
    f"{kernel}: {variant}"
    for kernel in KERNELS
    for variant in (*_BY_KERNEL[kernel], "32-bit indices", "64-bit indices")
) - {"realigned_copy: 64-bit indices", "regroup: 64-bit indices"}


def _access_variants(access):
    if access.packed:
        yield "whole records" if access.packed == access.fast else "padded records"
        yield from ["reversed records"] * access.reverse
    else:
        yield "vector" if access.vector > 1 else "word rows" if access.row_per_warp else "word"
    yield from (flag for flag in ("transposed", "reverse", "descending", "wrap") if getattr(access, flag))


def _kernel_variants(plan, launch, launch_count, given):
    if launch.kernel in ("strided_copy", "weave"):
        yield f"{given['whole'].word_bytes}-byte words"
        yield "gather" if given["GATHER"] else "scatter"
    if launch.kernel == "strided_copy":
        yield f"folding {plan.kind.variant.partition('-')[0]}"
        yield f"list of {len(given['pieces'])}"
        yield from ["zeros"] * given["ZEROS"] + ["converts"] * (given["conversion"] != NO_CONVERSION)
        if given["padded"].walk:
            yield f"margins {given['padded'].mode}"
    elif launch.kernel in ("realigned_copy", "regroup"):
        yield f"method {given['how'].method}"
    elif launch.kernel == "weave":
        yield "planes alike" if len(given["plane_axes"]) == 1 else "planes unlike"
        yield "planes many" if len(given["planes"]) > 8 else "planes few"
    elif launch.kernel == "reduce":
        yield from (f"kind {given['op'].kind}", f"source {given['op'].source}")
        yield "counts second" if given["source_ties"] else "counts first" if given["result_ties"] else "counts none"
        yield from ["converts"] * (given["op"].term not in (given["op"].source, "int64"))
        position = kernels()["reduce"].arg_names.index("padding")
        yield from ["padding as an argument"] * (launch.binary.signature[position] is INTEGER)
        yield from ["split"] * (launch_count > 1)
        if given["op"].indexed:
            order = "out of order" if given["place_axes"] else "in order"
            yield f"indices {'of splits' if given['source_ties'] else order}"
    elif given["x"] is None:
        yield "from indices"
    else:
        yield f"dtype {given['rule'].dtype}"
        yield from (flag for flag in ("nan_equal", "absolute") if getattr(given["rule"], flag))
        yield "counts split" if launch_count > 1 else "counts known" if given["counts"] else "counts fused"


def _accesses(given):
    walks = {name.removesuffix("_walk"): value for name, value in given.items() if isinstance(value, Walk)}
    if "slots" in given:
        walks.update(source=given.get("padded", NOT_PADDED).walk or given["slots"].source, target=given["slots"].target)
    accesses = {f"{name} access": walk.access for name, walk in walks.items()}
    return accesses | ({"plane access": given["plane_access"]} if "plane_access" in given else {})


def variants_of(case):
    found = set()
    for plan, launches in case.schedules:
        for launch in (launch for launch in launches if launch.kernel in KERNELS):
            given = dict(zip(kernels()[launch.kernel].arg_names, launch.arguments(), strict=True))
            variants = [f"{launch.index_bits}-bit indices", *_kernel_variants(plan, launch, len(launches), given)]
            for name, access in _accesses(given).items():
                variants += _each(name, _access_variants(access))
            found.update(f"{launch.kernel}: {variant}" for variant in variants)
    return found & ALL_VARIANTS


def covering(cases, wanted=ALL_VARIANTS):
    """Some of these `Case`s that between them reach every variant, in few launches."""
    pool, missing = [], set(wanted)
    for case in cases:
        pool.append((case, variants_of(case), len(case.launches) or 1))
        missing -= pool[-1][1]
        if not missing:
            break
    assert not missing, f"no call reaches {sorted(missing)}"
    chosen, missing = [], set(wanted)
    while missing:
        case, reached, _ = max(pool, key=lambda entry: len(entry[1] & missing) / entry[2])
        chosen.append(case)
        missing -= reached
    return chosen
