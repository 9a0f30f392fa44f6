"""Reads registers, spills and access widths out of a compiled kernel."""

import functools
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

_AMD_WIDTHS = {"byte": 8, "short": 16, "dword": 32, "dwordx2": 64, "dwordx3": 96, "dwordx4": 128}


class Instruction(NamedTuple):
    address: int
    opcode: str
    operands: str


class MachineCode(NamedTuple):
    """Counts are static: a loop body counts once, and both arms of a branch count."""

    registers: int
    spill_bytes: int
    instructions: int
    loads: dict[int, int]  # global memory: bits per thread -> instructions
    stores: dict[int, int]
    shared_accesses: int


def cuobjdump(cubin: bytes, flag: str) -> str:
    from triton import knobs

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [knobs.nvidia.cuobjdump.path, flag, str(path)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.lru_cache(maxsize=256)
def disassemble(cubin: bytes) -> tuple[Instruction, ...]:
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)([^;]*);", cuobjdump(cubin, "-sass"))
    return tuple(Instruction(int(at, 16), opcode, rest.strip()) for at, opcode, rest in lines if opcode != "NOP")


def _read_cubin(cubin: bytes) -> MachineCode:
    usage = {name: int(value) for name, value in re.findall(r"(\w+):(\d+)", cuobjdump(cubin, "-res-usage"))}
    opcodes = [instruction.opcode.split(".") for instruction in disassemble(cubin)]

    def widths(*names: str) -> dict[int, int]:
        def width(modifiers: list[str]) -> int:
            sizes = [modifier.lstrip("US") for modifier in modifiers]
            return next((int(size) for size in sizes if size.isdigit()), 32)

        return dict(Counter(width(modifiers) for name, *modifiers in opcodes if name in names))

    shared = sum(name in ("LDS", "STS", "LDSM", "STSM") for name, *_ in opcodes)
    return MachineCode(usage["REG"], usage["STACK"], len(opcodes), widths("LDG", "LD"), widths("STG", "ST"), shared)


def _read_amdgcn(text: str) -> MachineCode:
    opcodes = re.findall(r"^\s+((?:[sv]|ds|global|buffer|flat|scratch)_\w+)", text, re.MULTILINE)
    fields = {name: int(value) for name, value in re.findall(r"\.(\w+):\s+(\d+)$", text, re.MULTILINE)}

    def widths(verb: str) -> dict[int, int]:
        accesses = (opcode.split("_") for opcode in opcodes if re.match(f"(global|buffer|flat)_{verb}_", opcode))
        return dict(Counter(_AMD_WIDTHS[re.sub("^[us](?=byte|short)", "", parts[2])] for parts in accesses))

    shared = sum(opcode.startswith(("ds_read", "ds_write")) for opcode in opcodes)
    spilled = fields["private_segment_fixed_size"]
    return MachineCode(fields["vgpr_count"], spilled, len(opcodes), widths("load"), widths("store"), shared)


def read_machine_code(asm: Mapping[str, Any]) -> MachineCode:
    return _read_cubin(asm["cubin"]) if "cubin" in asm else _read_amdgcn(asm["amdgcn"])
