import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy
from benchmarks.accuracy import FUNCTIONS, errors_in_ulp, samples
from tests.kernels import assembles, compiled, count
from vyre_py import BindingSlot, BindingVisibility, DataType, KernelOp, KernelOpKind, MemoryClass


@pytest.mark.parametrize("size", [20_000, pytest.param(1_000_000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_3_ulp(name, dtype, size, device):
    if dtype is np.float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("NumPy has no wider float here to compare with")
    x = samples(dtype, size)
    errors = errors_in_ulp(name, x, device=device)
    assert errors.max() <= 3, x[errors.argmax()]


@pytest.mark.parametrize(
    ("name", "least_budget", "instruction"),
    [
        ("Reciprocal", 1, "rcp.approx"),
        ("Sqrt", 2, "sqrt.approx"),
        ("InverseSqrt", 2, "rsqrt.approx"),
        ("Exp2", 2, "ex2.approx"),
        ("Exp", 125, "ex2.approx"),
        ("Tanh", 8192, "tanh.approx"),
    ],
)
def test_an_approximation_is_used_only_within_the_budget(name, least_budget, instruction):
    k = vy.KernelBuilder("approximate", block=1)
    x = k.buffer("x", vy.f32, 1)
    x[0] = k.unary(getattr(vy.UnOp, name), x[0])
    kernels = [vy.compile(k, "sm_75", ulp_budget=budget) for budget in (None, least_budget - 1, least_budget)]
    assert [count(kernel, instruction) for kernel in kernels] == [0, 0, 1]
    assert assembles(kernels[-1].text, "sm_75")


@pytest.mark.parametrize(
    ("name", "budget"), [("Exp", 125), ("Exp2", 2), ("InverseSqrt", 2), ("Tanh", 8192), ("Sin", 10**6)]
)
def test_a_budget_is_met(name, budget, device):
    """Only hardware shows an approximate instruction's own error. The simulator shows that of what surrounds it."""
    assert errors_in_ulp(name, samples(np.float32, 20_000), device=device, ulp_budget=budget).max() <= budget


def copying(source, destination):
    slots = [
        BindingSlot(0, source, None, MemoryClass.Global, BindingVisibility.ReadOnly, "source"),
        BindingSlot(1, destination, None, MemoryClass.Global, BindingVisibility.WriteOnly, "destination"),
    ]
    ops = [
        KernelOp(KernelOpKind.GlobalInvocationId, [0], 0),
        KernelOp(KernelOpKind.LoadGlobal, [0, 0], 1),
        KernelOp(KernelOpKind.StoreGlobal, [1, 0, 1]),
    ]
    return vy.KernelDescriptor(
        "copying", vy.BindingLayout(slots), vy.Dispatch.new(256, 1, 1), vy.KernelBody(ops), profile=vy.Profile.Native
    )


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
@pytest.mark.parametrize(
    ("data_type", "small"),
    [
        (DataType.F16, np.float16),
        (DataType.BF16, ml_dtypes.bfloat16),
        (DataType.F8E4M3, ml_dtypes.float8_e4m3fn),
        (DataType.F8E5M2, ml_dtypes.float8_e5m2),
    ],
)
def test_every_small_float_and_every_tie_between_two(data_type, small, target, device):
    size, launch = np.dtype(small).itemsize, compiled(target, device)
    every = np.arange(256**size, dtype=f"u{size}").view(small)
    with np.errstate(all="ignore"):
        wide = np.empty(len(every), np.float32)
        launch(copying(data_type, DataType.F32), every, wide, grid=len(every) // 256)
        np.testing.assert_array_equal(wide, every.astype(np.float32))

        ties = wide / 2 + np.roll(wide, 1) / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), wide * 3])
        narrow = np.empty(len(x), small)
        launch(copying(DataType.F32, data_type), x, narrow, grid=len(x) // 256)
        limit = float(ml_dtypes.finfo(small).max) if size == 1 else np.inf
        np.testing.assert_array_equal(narrow.astype(np.float32), x.clip(-limit, limit).astype(small).astype(np.float32))
