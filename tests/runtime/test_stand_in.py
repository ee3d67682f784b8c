"""The other tests mean something only if the stand-in refuses what a driver would."""

import ctypes

import numpy as np
import pytest
from cuda.bindings import driver as real

import vyre_py as vy
from vyre_py.runtime.cuda import all_gpus

from . import kernels
from .device_arrays import DeviceArray, InterfaceArray, Owner
from .kernels import compiled


def start(owner, address, *, words=64, block=64, shared_bytes=0, stream=0):
    module = owner.call("cuModuleLoadDataEx", compiled(kernels.reverse, words).text.encode() + b"\0", 0, [], [])
    values = ctypes.c_uint32(1), ctypes.c_uint64(address)
    pointers = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
    function = owner.call("cuModuleGetFunction", module, b"reverse")
    owner.call("cuLaunchKernel", function, 1, 1, 1, block, 1, 1, shared_bytes, stream, ctypes.addressof(pointers), 0)


def test_it_needs_a_context(stand_in):
    with pytest.raises(vy.DeviceError, match="INVALID_CONTEXT"):
        all_gpus()[0].driver.call("cuMemAlloc", 4)


@pytest.mark.parametrize("options", [{"block": 32}, {"words": 16384, "shared_bytes": 65536}])
def test_it_refuses_a_wrong_block_and_shared_memory_not_asked_for(stand_in, options):
    with pytest.raises(vy.DeviceError, match="cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE"):
        start(Owner(), 0, **options)


def test_work_is_done_only_when_its_stream_is_waited_for(stand_in):
    with Owner() as owner:
        x, stream = owner.upload(np.zeros(64, np.uint32), DeviceArray), owner.stream()
        start(owner, x.address, stream=stream)
        assert [owner.download(x)[0], owner.download(x, stream)[0]] == [0, 1]


def test_use_after_free_is_a_fault_that_stays(stand_in):
    with Owner() as owner:
        x = owner.upload(np.zeros(64, np.uint32), DeviceArray)
    with all_gpus()[0].current():
        start(owner, x.address)
        assert stand_in.cuStreamSynchronize(0)[0].name == "CUDA_ERROR_ILLEGAL_ADDRESS"
        assert stand_in.cuMemAlloc(4)[0].name == "CUDA_ERROR_ILLEGAL_ADDRESS"


def test_the_real_bindings_take_every_argument_that_the_stand_in_was_given(stand_in):
    """They convert their arguments before they look for the driver, so with none only the search may fail."""
    try:
        real.cuInit(0)
    except RuntimeError:
        pass
    else:
        pytest.skip("a driver would act on the stand-in's handles")
    with Owner() as owner:
        x = owner.upload(np.zeros(64, np.uint32), InterfaceArray)
        x.stream = int(owner.stream())
        compiled(kernels.reverse).launch(1, x, grid=1, stream=owner.stream())
        compiled(kernels.checked_double).launch(np.ones(2, np.int32))
    assert {"cuFuncSetAttribute", "cuStreamWaitEvent", "cuMemsetD32Async"} < {name for name, *_ in stand_in.calls}
    for name, *arguments in stand_in.calls:
        with pytest.raises(RuntimeError):
            getattr(real, name)(*arguments)
