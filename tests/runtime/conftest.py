import pytest

from vyre_py.runtime import cuda_driver
from vyre_py.runtime.cuda import find_gpu

from .device_arrays import Owner
from .stand_in import StandIn

HARDWARE = pytest.param("hardware", marks=pytest.mark.gpu)


@pytest.fixture
def install_driver(monkeypatch):
    """Takes what is to replace the import of the bindings."""
    monkeypatch.delenv("VYRE_DEVICE")
    cuda_driver._probe.cache_clear()
    yield lambda import_api: monkeypatch.setattr(cuda_driver, "import_api", import_api)
    cuda_driver._probe.cache_clear()


@pytest.fixture
def stand_in(install_driver):
    """Every test that uses it is also a test for leaks."""
    api = StandIn()
    install_driver(lambda: api)
    yield api
    assert (api.allocations, api.events, api.stack) == ({}, {}, [])


@pytest.fixture(params=["sim", "stand_in", HARDWARE])
def device(request):
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
    return "sim" if request.param == "sim" else "cuda"


@pytest.fixture(params=["stand_in", HARDWARE])
def owner(request, monkeypatch):
    """Makes device arrays and streams."""
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
    monkeypatch.delenv("VYRE_DEVICE", raising=False)
    with Owner(find_gpu("sm_80")) as owner:
        yield owner
