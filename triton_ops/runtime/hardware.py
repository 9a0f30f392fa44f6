"""The GPUs that can be compiled for without being present."""

from triton_ops.tiling.launch import Hardware, capability

# A100, RTX 4090, H100 SXM, B200, RTX 5090 and MI300X.
TARGETS = {
    "sm_80": Hardware("sm_80", 108, 32),
    "sm_89": Hardware("sm_89", 128, 32),
    "sm_90": Hardware("sm_90", 132, 32),
    "sm_100": Hardware("sm_100", 148, 32),
    "sm_120": Hardware("sm_120", 170, 32),
    "gfx942": Hardware("gfx942", 304, 64),
}
INTERPRETED = TARGETS["sm_90"]


def nearest_target(target: str) -> str:
    """The shipped table to start from on `target`."""
    number = capability(target)
    return "sm_100" if number >= 100 else "sm_90" if number >= 90 else "sm_80" if number else "gfx942"
