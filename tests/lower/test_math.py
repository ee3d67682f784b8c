import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy
from benchmarks.accuracy import AFN_RANGES, FUNCTIONS, MODES, TARGETS, Trial, modes_of, samples
from tests.kernels import assembles, compiled, count
from vyre_py import BindingSlot, BindingVisibility, DataType, KernelOp, KernelOpKind, MemoryClass

ROUNDED = ("sqrt", "reciprocal", "x / y")


def assert_within(limit, trial, kernel, modes, measure="ulp", *, flushes=False, device="sim"):
    for mode in modes:
        errors = trial.errors(trial.results(kernel, mode, device), measure, flushes=flushes)
        assert errors.max() <= limit, (kernel.target, mode, [each[errors.argmax()] for each in trial.operands])


def trial_of(name, dtype, size):
    if dtype is np.float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("NumPy has no wider float here to compare with")
    return Trial(name, samples(name, dtype, size))


@pytest.mark.parametrize(
    ("dtype", "size", "targets"),
    [
        (np.float32, 5000, TARGETS),
        (np.float64, 5000, TARGETS[:1]),
        pytest.param(np.float32, 1_000_000, TARGETS, marks=pytest.mark.sweep),
        pytest.param(np.float64, 20_000, TARGETS, marks=pytest.mark.sweep),
    ],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_3_ulp(name, dtype, size, targets):
    trial = trial_of(name, dtype, size)
    for target in targets:
        kernel = trial.compile(target)
        assert_within(0.5 if name in ROUNDED else 3, trial, kernel, modes_of(kernel))


@pytest.mark.parametrize(("name", "got"), [("exp", -1e-45), ("exp", np.nan), ("sqrt", 0.0), ("log", -3.4e38)])
def test_the_measure_sees_a_wrong_special_value(name, got):
    trial = Trial(name, [np.float32([-np.inf if name == "exp" else -0.0])])
    assert trial.errors(np.float32([got]))[0] > 1e30


#: The least budget that selects a function's approximate instruction, on sm_80 and on gfx942.
BUDGETS = {
    "reciprocal": [(1, "rcp.approx"), (1, "v_rcp")],
    "sqrt": [(2, "sqrt.approx"), (1, "v_sqrt")],
    "rsqrt": [(3, "rsqrt.approx"), (1, "v_rsq")],
    "exp2": [(3, "ex2.approx"), (4, "v_exp")],
    "exp": [(126, "ex2.approx"), (127, "v_exp")],
    "tanh": [(8192, "tanh.approx")],
}
BUDGETED = [(name, target, *row) for name, rows in BUDGETS.items() for target, row in zip(TARGETS, rows, strict=False)]


@pytest.mark.parametrize(("name", "target", "budget", "instruction"), BUDGETED)
def test_an_approximation_is_used_only_within_the_budget(name, target, budget, instruction):
    trial = Trial(name, [np.ones(1, np.float32)])
    accurate, cheap = trial.compile(target), trial.compile(target, ulp_budget=budget)
    assert budget == 1 or trial.compile(target, ulp_budget=budget - 1).text == accurate.text
    assert count(cheap, instruction) == 1
    assert cheap.text != accurate.text
    assert assembles(cheap.text, target)


@pytest.mark.parametrize("size", [5000, pytest.param(200_000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("profile", ["native", "vyre"])
@pytest.mark.parametrize(("name", "target", "budget"), [row[:3] for row in BUDGETED])
def test_the_least_budget_is_met(name, target, budget, profile, size):
    (x,), flushes = samples(name, np.float32, size), profile == "vyre"
    trial = Trial(name, [x[(x == 0) | ~(np.abs(x) < 2.0**-126)] if flushes else x])
    assert_within(budget, trial, trial.compile(target, profile=profile, ulp_budget=budget), MODES, flushes=flushes)


@pytest.mark.parametrize("name", ["log", "log2", "sin", "cos", "tan", "pow", "erf"])
def test_no_budget_selects_an_instruction_without_a_bound_in_ulp(name):
    trial = Trial(name, [np.ones(1, np.float32)] * (1 + (name == "pow")))
    assert modes_of(trial.compile("sm_80", ulp_budget=10**9)) == ("nearest",)


#: For each of `AFN_RANGES`, what the documented bounds and the roundings of its formula allow.
AFN_LIMITS = {
    "exp2": [2.5],
    "exp": [4, 107],
    "log2": [2**-22, 4],
    "log": [2**-22, 5],
    "sin": [2**-20.5, 2**-14.7],
    "cos": [2**-20.5, 2**-14.7],
    "tan": [4e-6],
    "sinh": [16],
    "cosh": [16],
    "tanh": [2**-11],
    "erf": [3],
    "pow": [64],
    "rsqrt": [2.15],
    "sqrt": [2],
    "reciprocal": [1],
    "x / y": [2.5],
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", AFN_LIMITS)
def test_afn_forms_keep_to_their_limits(name, target):
    for row, limit in zip([row for row in AFN_RANGES if row.name == name], AFN_LIMITS[name], strict=True):
        trial = Trial(name, row.samples(1000))
        kernel = trial.compile(target, "afn")
        assert modes_of(kernel) == MODES
        assert_within(limit, trial, kernel, MODES, row.measure, flushes=True)


@pytest.mark.gpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_hardware_keeps_the_same_limits(name):
    trial = trial_of(name, np.float32, 1_000_000)
    for checked in (trial, trial_of(name, np.float64, 100_000)):
        assert_within(3, checked, checked.compile("sm_80"), ["nearest"], device="cuda")
    for budget, _ in BUDGETS.get(name, [])[:1]:
        assert_within(budget, trial, trial.compile("sm_80", ulp_budget=budget), ["nearest"], device="cuda")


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
