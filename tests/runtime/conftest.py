"""This file may load before TRITON_INTERPRET is set, so whatever brings in Triton is imported late."""

import pytest

from tests.support import clear_caches


@pytest.fixture
def tuning_folder(tmp_path, monkeypatch):
    """An empty folder of tuning results, with tuning on and nothing remembered from other tests."""

    folder = tmp_path / "tuning"
    monkeypatch.setenv("PHI_TRITON_CACHE_DIR", str(folder))
    monkeypatch.delenv("PHI_TRITON_AUTOTUNE", raising=False)
    clear_caches()
    yield folder
    clear_caches()


@pytest.fixture
def machine(tuning_folder):
    from tests.support.fake_gpu import Machine

    machine = Machine()
    with machine.in_use():
        yield machine
