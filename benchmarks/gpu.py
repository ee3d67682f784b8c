"""The builder's GEMM and its CUDA C++ twin, checked and then timed on a GPU if there is one."""

import time

import numpy as np

import vyre_py as vy
from benchmarks.gemm import cuda_twin
from examples.gemm import gemm
from vyre_py.runtime.cuda import NoGpu, find_gpu


class DeviceArray:
    def __init__(self, driver, host):
        self.address = int(driver.call("cuMemAlloc", host.nbytes))
        driver.call("cuMemcpyHtoDAsync", self.address, host.ctypes.data, host.nbytes, 0)
        interface = {"shape": host.shape, "typestr": host.dtype.str, "data": (self.address, False), "version": 3}
        self.__cuda_array_interface__ = interface


def measure(gpu, kernels, size, repeats):
    """Seconds a launch for each kernel. Launches do not wait, so a queue of long ones keeps the GPU busy."""
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(np.float16)
    expected, driver, seconds = a[-128:].astype(np.float32) @ b.astype(np.float32), gpu.driver, {}
    with gpu.current():
        for name, (kernel, options) in kernels.items():
            c = np.zeros((size, size), np.float16)
            arrays = [DeviceArray(driver, host) for host in (a, b, c)]
            for count in (1, repeats):  # the first loads the module
                start = time.perf_counter()
                for _ in range(count):
                    kernel.launch(*arrays, size, size, grid=(size // 128,) * 2, device="cuda", **options)
                driver.call("cuStreamSynchronize", 0)
                seconds[name] = (time.perf_counter() - start) / count
            driver.call("cuMemcpyDtoH", c.ctypes.data, arrays[2].address, c.nbytes)
            for array in arrays:
                driver.call("cuMemFree", array.address)
            np.testing.assert_allclose(c[-128:], expected, rtol=2e-3, atol=2e-2)
    return seconds


def report(shared, size=8192, repeats=20):
    print(f"f16 GEMM, {size} cubed, on a GPU")
    try:
        gpu = find_gpu("sm_80")
    except NoGpu as absent:
        print(f"  left out: {absent.problem}")
        return
    kernels = {"vyre_py": (vy.compile(gemm()), {})}
    if shared.is_dir():
        twin, text = cuda_twin(shared)
        kernels[twin] = vy.load(text), {"block": 128, "shared_bytes": 49152}
    seconds = measure(gpu, kernels, size, repeats)
    for name, each in seconds.items():
        rate, ratio = 2 * size**3 / each / 1e12, each / seconds["vyre_py"]
        print(f"  {gpu.name}  {name:16}{rate:8.1f} TFLOP/s{ratio:7.2f} times our time")
