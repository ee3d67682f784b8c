"""Other compilers' assembly for seven kernels, with arguments and NumPy's answers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import erf

import numpy as np

import vyre_py as vy
from tests.nvrtc import compile_cuda
from tests.shared_data import SHARED
from tests.sim.amdgcn import clang

KERNELS = ("saxpy", "softmax", "layernorm", "gelu", "gemm", "attn64", "attn128")
COMPILERS = ("triton", "nvrtc")


@dataclass
class Case:
    text: str
    #: NumPy arrays, which the kernel writes in place, and NumPy scalars.
    arguments: list
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    check: Callable[[], None]


def launch(text, *arguments, grid=(1, 1, 1), block=(1, 1, 1), **options):
    """Run the only kernel in `text`, and return its counters."""
    return vy.load(text).launch(*arguments, grid=grid, block=block, **options).counters


def run(case):
    return launch(case.text, *case.arguments, grid=case.grid, block=case.block, shared_bytes=case.shared_bytes)


def _softmax_of(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


# Each problem gives its arguments, its grid, the array that it writes, and what that should hold within a tolerance.


def _saxpy(normal, n=4992):
    x, y = normal(n + 16), normal(n + 16)
    expected = np.concatenate((2.5 * x[:n].astype(float) + y[:n], y[n:]))
    return [x, y, np.float32(2.5), np.int32(n)], (-(-n // 1024), 1, 1), y, expected, 1e-7


def _gelu(normal, n=2992):
    x, y = 2 * normal(n), np.zeros(n, np.float32)
    expected = [0.5 * value * (1 + erf(value / 2**0.5)) for value in x.tolist()]
    return [x, y, np.int32(n)], (-(-n // 1024), 1, 1), y, expected, 1e-6


def _softmax(normal, rows=3):
    x, y = normal(rows, 4096), np.zeros((rows, 4096), np.float32)
    return [x, y], (rows, 1, 1), y, _softmax_of(x.astype(float)), 1e-8


def _layernorm(normal, rows=3):
    x, gain, bias, y = normal(rows, 4096), normal(4096), normal(4096), np.zeros((rows, 4096), np.float32)
    centred = x - x.mean(axis=1, keepdims=True, dtype=float)
    expected = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5) * gain + bias
    return [x, gain, bias, y, np.float32(1e-5)], (rows, 1, 1), y, expected, 5e-6


def _gemm(normal, m=256, n=256, k=256):
    a, b, c = normal(m, k).astype(np.float16), normal(k, n).astype(np.float16), np.zeros((m, n), np.float16)
    return [a, b, c, np.int32(n), np.int32(k)], (m // 128, n // 128, 1), c, a.astype(float) @ b.astype(float), 2e-2


def _attention(normal, depth, heads=2, length=256):
    q, k, v = (normal(heads, length, depth).astype(np.float16) for _ in range(3))
    out, scale = np.zeros_like(q), np.float32(depth**-0.5)
    expected = _softmax_of(q.astype(float) @ k.astype(float).transpose(0, 2, 1) * scale) @ v.astype(float)
    return [q, k, v, out, scale, np.int32(length)], (length // 128, heads, 1), out, expected, 1e-3


#: Each kernel's problem, and its CUDA twin's source file, threads and dynamic shared bytes.
_TABLE = {
    "saxpy": (_saxpy, "simple.cu", 256, 0),
    "softmax": (_softmax, "simple.cu", 256, 0),
    "layernorm": (_layernorm, "simple.cu", 256, 0),
    "gelu": (_gelu, "simple.cu", 256, 0),
    "gemm": (_gemm, "tensor.cu", 128, 49152),
    "attn64": (lambda normal, **sizes: _attention(normal, 64, **sizes), "tensor.cu", 128, 32768),
    "attn128": (lambda normal, **sizes: _attention(normal, 128, **sizes), "tensor.cu", 256, 65536),
}


@cache
def _compiled(compiler, kernel, target):
    """The text, its threads and its dynamic shared bytes."""
    peers = SHARED / "peers"
    if compiler == "triton":
        settings = json.loads((peers / "triton" / "launch.json").read_text())
        (row,) = (row for row in settings if (row["kernel"], row["target"]) == (kernel, target))
        (path,) = (peers / "triton").glob(f"{kernel}.{target}.*")
        return path.read_text(), row["threads"], row["shared"]
    _, source, threads, shared_bytes = _TABLE[kernel]
    if compiler == "clang":
        # The source takes any chip but gfx942 for one of 32 lanes.
        wide = ["-D__gfx942__"] if target in clang.CDNA else []
        return clang.compile_hip(peers / "src" / source, target, f"-DK_{kernel}", *wide), threads, shared_bytes
    options = [f"-DK_{kernel}", "-DINFINITY=__int_as_float(0x7f800000)"]
    return compile_cuda((peers / "src" / source).read_text(), options=options), threads, shared_bytes


def case(compiler, kernel, target="sm_80", **sizes):
    """A fresh, seeded case."""
    text, threads, shared_bytes = _compiled(compiler, kernel, target)
    random = np.random.default_rng(KERNELS.index(kernel))
    problem = _TABLE[kernel][0](lambda *shape: random.standard_normal(shape, np.float32), **sizes)
    arguments, grid, output, expected, tolerance = problem
    if compiler == "triton":
        arguments += [np.zeros(0, np.uint8), np.zeros(0, np.uint8)]  # Its two scratch pointers, which go unused.

    def check():
        np.testing.assert_allclose(output, expected, rtol=8 * float(np.finfo(output.dtype).eps), atol=tolerance)

    return Case(text, arguments, grid, (threads, 1, 1), shared_bytes, check)
