"""The simulators' speed and memory. Each case has a process of its own, and NumPy doing the same sum beside it."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import vyre_py as vy
from examples.gemm import gemm
from examples.saxpy import saxpy


def saxpy_case(threads):
    x, y = np.ones(threads, np.float32), np.ones(threads, np.float32)
    return saxpy(), (2.0, x, y, threads), threads // 256, y, lambda: 2 * x + np.float32(1)


def gemm_case(size):
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(np.float16)
    c = np.ones((size, size), np.float16)
    return gemm(), (a, b, c, size, size), (size // 128,) * 2, c, lambda: a.astype(np.float32) @ b.astype(np.float32)


CASES = {
    "saxpy, 2^20 threads": (saxpy_case, 2**20),
    "saxpy, 2^24 threads": (saxpy_case, 2**24),
    "GEMM, 256 cubed": (gemm_case, 256),
    "GEMM, 1024 cubed": (gemm_case, 1024),
}


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def measure(name, device):
    make, size = CASES[name]
    descriptor, arguments, grid, out, reference = make(size)
    if device == "sim":
        kernel = vy.compile(descriptor)
        seconds, _ = timed(lambda: kernel.launch(*arguments, grid=grid, device="sim"))
    else:
        seconds, _ = timed(lambda: vy.interpret(descriptor, *arguments, grid=grid))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    numpy_seconds, expected = min((timed(reference) for _ in range(3)), key=lambda pair: pair[0])
    np.testing.assert_allclose(out, expected, rtol=2e-3, atol=2e-3)
    return seconds, seconds / numpy_seconds, peak, sum(getattr(argument, "nbytes", 0) for argument in arguments)


def report():
    print("Simulation: one launch, with parsing and decoding; peak memory of the whole process")
    print(f"  {'':36}seconds  times NumPy  peak MB  of which arrays")
    for name in CASES:
        for device in ("sim", "interpreter"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, ratio, peak, arrays = pool.submit(measure, name, device).result()
            print(f"  {name:22}{device:14}{seconds:7.2f}{ratio:13.0f}{peak / 1e6:9.0f}{arrays / 1e6:17.0f}")
