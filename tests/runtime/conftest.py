import functools

import pytest

from vyre_py.runtime import cuda_driver, hip_driver, llvm
from vyre_py.runtime.cuda import find_gpu

from . import kernels
from .device_arrays import HipOwner, Owner
from .hip_stand_in import HipStandIn
from .stand_in import StandIn

HARDWARE = pytest.param("hardware", marks=pytest.mark.gpu)
_assemble_once = functools.cache(llvm.assemble)
#: The source of each code object. A kernel that tests share assembles only once.
_texts = {}


@pytest.fixture
def install_driver(monkeypatch):
    """Takes what is to replace the import of the bindings."""
    monkeypatch.delenv("VYRE_DEVICE", raising=False)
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


@pytest.fixture
def fresh_hip(monkeypatch):
    """The HIP runtime is looked for anew, and `compiled` is for gfx942."""
    monkeypatch.delenv("VYRE_DEVICE", raising=False)
    monkeypatch.setattr(kernels, "TARGET", "gfx942")
    hip_driver.get_driver.cache_clear()
    yield
    hip_driver.get_driver.cache_clear()


@pytest.fixture
def hip(fresh_hip, monkeypatch):
    """The stand-in for HIP. Every test that uses it is also a test for leaks, and for errors left behind."""

    def assemble(text, target, **options):
        assembled = _assemble_once(text, target, **options)
        _texts[assembled.binary] = text
        return assembled

    library = HipStandIn(_texts)
    monkeypatch.setattr(llvm, "assemble", assemble)
    monkeypatch.setattr(hip_driver, "open_library", lambda: library)
    yield library
    assert (library.defects, library.allocations, library.events, library.last_error) == ([], {}, {}, 0)


@pytest.fixture(params=["sim", "stand_in", HARDWARE])
def device(request):
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
    return "sim" if request.param == "sim" else "cuda"


@pytest.fixture(params=["sim", "stand_in", "hip", HARDWARE])
def any_device(request):
    """Either vendor's. `compiled` is for the one at hand."""
    if request.param in ("stand_in", "hip"):
        request.getfixturevalue(request.param)
    return request.param if request.param in ("sim", "hip") else "cuda"


@pytest.fixture(params=["stand_in", "hip", HARDWARE])
def owner(request, monkeypatch):
    """Makes device arrays and streams."""
    library = None if request.param == "hardware" else request.getfixturevalue(request.param)
    monkeypatch.delenv("VYRE_DEVICE", raising=False)
    with HipOwner(library) if request.param == "hip" else Owner(find_gpu("sm_80")) as owner:
        yield owner
