"""What a planner hands to the runtime."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from triton_ops.tiling.arguments import Const, Pointer, leaves, map_leaves

# CUDA and HIP both guarantee 4 KB. Triton adds two pointers, and every kernel takes its first program.
PARAMETER_LIMIT_BYTES = 4096 - 24
# A call that moves less is over before its launch is. It uses a few general binaries, where a larger call would
# compile one that fits its shape.
SMALL_CALL_BYTES = 1 << 20
# Of each cache that is keyed by a kind of layout.
CACHED_KINDS = 2048
once_a_kind = functools.lru_cache(maxsize=CACHED_KINDS)


def capability(target: str) -> int:
    """Of an NVIDIA GPU, such as 90 for sm_90. It is 0 for any other."""
    return int(target.removeprefix("sm_")) if target.startswith("sm_") else 0


class Hardware(NamedTuple):
    """The facts about a GPU that shape a plan."""

    target: str
    multiprocessors: int
    warp_size: int

    @property
    def has_pairs(self) -> bool:
        """Whether half types can be worked on two to a register: see `kernel.pairs`."""
        return capability(self.target) >= 80

    def most_programs(self, num_warps: int) -> int:
        """In one grid. HIP counts a grid in threads, which tens of gigabytes of narrow accesses can exhaust."""
        return (1 << 31) - 1 if self.target.startswith("sm_") else ((1 << 32) - 1) // (num_warps * self.warp_size)


class Config(NamedTuple):
    """One autotuning candidate. Every planner makes a correct plan from every valid config."""

    block_bytes: int  # that a program loads at once; planners lower it where registers would run out
    num_warps: int
    packed: bool = True  # move short records and unaligned narrow words in whole registers, and regroup them


@dataclass(frozen=True)
class Binary:
    """All that the compiler is told. Planners make one for each kind, and keep it."""

    kernel: str
    num_warps: int
    index_bits: int  # the width of every INTEGER
    tile: tuple[int, int]  # of a loop, all the tiles of one trip
    # Nested tuples of Pointer, INTEGER and Const, pointers first. The kernel's last argument is left out.
    signature: tuple[Any, ...]
    # The most that a thread may use on NVIDIA. Told nothing, ptxas saves registers by waiting for each load in turn.
    registers: int | None = None
    asserts: bool = False  # Triton drops `tl.device_assert` otherwise

    def options(self, hardware: Hardware) -> dict[str, Any]:
        """For Triton's compiler."""
        # Masked lanes and the rounding of bfloat16 overflow by design. Without fused multiply-adds, which no kernel
        # needs, a GPU rounds where the interpreter does.
        options: dict[str, Any] = {"sanitize_overflow": False, "enable_fp_fusion": False}
        if self.asserts:
            options["debug"] = True
        if self.registers and hardware.target.startswith("sm_"):
            options["maxnreg"] = self.registers
        return options

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> Any:
        """Another process hashes strings differently."""
        return Binary, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.kernel, self.num_warps, self.index_bits, self.signature))

    @functools.cached_property
    def interned(self) -> "Binary":
        """Several kinds may make equal binaries. A lookup by this one does not compare their signatures each time."""
        return _first_equal(self)

    @functools.cached_property
    def pointers(self) -> tuple[Pointer, ...]:
        return tuple(leaf for _, leaf in leaves(self.signature) if isinstance(leaf, Pointer))


@functools.lru_cache(maxsize=4 * CACHED_KINDS)
def _first_equal(binary: Binary) -> Binary:
    return binary


class Launch(NamedTuple):
    """A binary, and the values of its parameters in the order of its signature."""

    binary: Binary
    programs: int
    # For each pointer, which tensor it is: the call's inputs come first, then its outputs, then its scratch buffers.
    positions: tuple[int, ...]
    integers: tuple[int, ...]
    bytes_read: int  # a stride-0 axis counts once
    bytes_written: int
    bulk: tuple[tuple[Any, Any], ...] = ()  # the operands that carry most of those bytes, each with its access
    trips: int = 1  # of one program's loop
    # Every kernel's last argument, so that a grid past the limit can run in parts.
    first_program: int = 0

    @property
    def kernel(self) -> str:
        return self.binary.kernel

    @property
    def num_warps(self) -> int:
        return self.binary.num_warps

    @property
    def index_bits(self) -> int:
        return self.binary.index_bits

    @property
    def tile(self) -> tuple[int, int]:
        return self.binary.tile

    @property
    def run_bytes(self) -> int:
        """The shortest stretch of neighbouring addresses that a program's bulk loads or stores cover."""
        row_bytes = self.tile[1] * self.binary.pointers[0].word_bytes
        return min((operand.run_bytes(access) for operand, access in self.bulk), default=row_bytes)

    @property
    def parameter_bytes(self) -> int:
        return 8 * len(self.positions) + len(self.integers) * self.binary.index_bits // 8

    def arguments(
        self,
        pointer: Callable[[int, Pointer], Any] = lambda position, pointer: pointer,
        integer: Callable[[int], Any] = int,
        const: Callable[[Any], Any] = lambda value: value,
    ) -> tuple[Any, ...]:
        """The kernel's arguments, nested as it takes them. The callbacks make each kind of leaf."""
        positions, integers = iter(self.positions), iter(self.integers)

        def value(leaf: Any) -> Any:
            if isinstance(leaf, Const):
                return None if leaf.value is None else const(leaf.value)
            return pointer(next(positions), leaf) if isinstance(leaf, Pointer) else integer(next(integers))

        arguments = map_leaves(value, self.binary.signature)
        assert next(positions, None) is None and next(integers, None) is None, "more values than the signature takes"
        return (*arguments, integer(self.first_program))


class Delegated(NamedTuple):
    """What a step that a call leaves to PyTorch costs on a GPU. It is worked out from PyTorch's method, not read."""

    name: str
    launches: int
    bytes_read: int
    bytes_written: int


class Schedule(NamedTuple):
    launches: tuple[Launch, ...]
    scratch_bytes: tuple[int, ...] = ()


class Kind(Protocol):
    """The facts about a call's layouts that decide its kernel and tile. Many sizes share one, and it is hashable."""

    def __hash__(self) -> int: ...

    @property
    def family(self) -> str:
        """Names its candidates and its default config."""

    @property
    def variant(self) -> str:
        """Calls of one family, variant and size share a tuning result."""


class NamedKind(NamedTuple):
    """For a plan that caches nothing by its kind."""

    family: str
    variant: str


@once_a_kind
def _bucket(kind: Kind, size_bits: int) -> str:
    return f"{kind.family}/{kind.variant}/2^{size_bits - 1}"


class Plan:
    """A call whose block sizes are still open.

    Making one, and `build`, happen for every new size, so both are only arithmetic. Whatever takes thought is a
    cached function of `kind`.
    """

    kind: Kind
    size_bytes: int
    # Whether results can differ between configs, as a sum's do with the order of additions. No call then times them.
    config_sets_bits = False
    shortlist_length = 3  # how many candidates are compiled and timed while a call waits

    def build(self, config: Config, hardware: Hardware) -> Schedule:
        raise NotImplementedError

    def schedule(self, config: Config, hardware: Hardware) -> Schedule:
        """`build`, with any grid that is past the limit cut into parts."""
        built, parts = self.build(config, hardware), []
        for launch in built.launches:
            most = hardware.most_programs(launch.binary.num_warps)
            parts.append(launch if launch.programs <= most else launch._replace(programs=most))
            for first in range(most, launch.programs, most):
                programs = min(most, launch.programs - first)
                parts.append(launch._replace(programs=programs, first_program=first, bytes_read=0, bytes_written=0))
        return built if len(parts) == len(built.launches) else Schedule(tuple(parts), built.scratch_bytes)

    @property
    def family(self) -> str:
        return self.kind.family

    @property
    def bucket(self) -> str:
        return _bucket(self.kind, self.size_bytes.bit_length())
