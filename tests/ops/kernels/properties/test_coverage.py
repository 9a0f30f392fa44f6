"""Chance alone may miss a rare plan in a short run. These cases are chosen by their plans, so that none is missed."""

import dataclasses
import itertools

import pytest

from tests.ops.kernels.properties.cases import cases_for_every_variant, seeded_cases
from tests.ops.kernels.properties.checks import check_kernels
from tests.support import DEVICE, clear_caches, kernels_run
from tests.support.calls.generator import quiet_about_complex
from tests.support.calls.settings import FAMILIES, Setting
from triton_ops.runtime import tables
from triton_ops.tiling import layout

SHARES = 4

pytestmark = [quiet_about_complex, pytest.mark.gpu_suite]


@pytest.mark.parametrize("share", range(SHARES))
def test_every_kernel_variant(share):
    for case in cases_for_every_variant(DEVICE)[share::SHARES]:
        print(case)
        check_kernels(case)


@pytest.mark.gpu
@pytest.mark.parametrize("share", range(SHARES))
def test_every_kernel_variant_with_64_bit_indices(share, monkeypatch, request):
    """Real offsets of that size would take gigabytes for each case, so here every offset counts as too large."""
    cases = cases_for_every_variant(DEVICE)[share::SHARES]
    monkeypatch.setattr(layout, "_INDEX_HEADROOM", 1 << 31)
    clear_caches()
    request.addfinalizer(clear_caches)
    with kernels_run() as launches:
        for case in cases:
            print(case)
            check_kernels(dataclasses.replace(case))
    assert {launch.index_bits for launch in launches} == {64}


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("family", "config"),
    [(family, config) for family in FAMILIES for config in tables.candidates(family)],
    ids=lambda value: value if isinstance(value, str) else "-".join(map(str, value)),
)
def test_every_candidate(family, config):
    def spans_a_few_tiles(case):
        return any(plan.family == family and 1 < launches[0].programs <= 8 for plan, launches in case.schedules)

    drawn = seeded_cases(f"{family} {tuple(config)}", 2000, setting=Setting(config), tiles=(2, 3))
    cases = list(itertools.islice(filter(spans_a_few_tiles, drawn), 2))
    assert len(cases) == 2
    for case in cases:
        print(case)
        check_kernels(case)
