"""`approximations=` reaches each documented bound and stays inside it. The bounds here are the manuals'."""

import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy
from tests.sim import harness
from tests.sim.amdgcn import harness as amd

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
SIDES = {"low": -1, "high": 1}


def on_ptx(instruction, mode, *operands):
    return harness.evaluate(instruction, operands[0].dtype, *operands, approximations=mode)


def on_amd(instruction, mode, x):
    wide = x.itemsize == 8
    load, store, value = (
        ("global_load_dwordx2", "global_store_dwordx2", "v[2:3]") if wide else ("{load}", "{store}", "v2")
    )
    body = f"v_lshlrev_b32 v1, {2 + wide}, v0 ; {load} {value}, v1, s[4:5] ; {{wait}} ; {instruction} {value}, {value}"
    body += f" ; s_nop 4 ; {store} v1, {value}, s[4:5]"
    words = x.view(f"u{x.itemsize}").astype(f"u{max(x.itemsize, 4)}")
    vy.load(amd.kernel("gfx942", body)).launch(words, grid=1, block=len(x), approximations=mode)
    return words.astype(f"u{x.itemsize}").view(x.dtype)


def run(instruction, mode, *operands):
    return (on_amd if instruction.startswith("v_") else on_ptx)(instruction, mode, *operands)


def ulps(count):
    return lambda true, dtype: count * 2 ** np.floor(np.log2(np.abs(true))) * float(ml_dtypes.finfo(dtype).eps)


def relative(power):
    return lambda true, dtype: np.abs(true) * 2**power


def absolute(power):
    return lambda true, dtype: 2**power


def rsqrt(x):
    return 1 / np.sqrt(x)


_AMD_FUNCTIONS = {"exp": np.exp2, "log": np.log2, "rcp": np.reciprocal, "rsq": rsqrt, "sqrt": np.sqrt}
BOUNDS = [
    ("rcp.approx.f32", np.reciprocal, (-9, 9), ulps(1)),
    ("div.approx.f32", np.divide, (-9, 9), ulps(2)),
    ("div.full.ftz.f32", np.divide, (-9, 9), ulps(2)),
    ("sqrt.approx.f32", np.sqrt, (0, 9), relative(-23)),
    ("rsqrt.approx.ftz.f32", rsqrt, (0, 9), relative(-22.9)),
    ("sin.approx.f32", np.sin, (-6, 6), absolute(-20.5)),
    ("cos.approx.f32", np.cos, (7, 314), absolute(-14.7)),
    ("lg2.approx.f32", np.log2, (0.5, 2), absolute(-22)),
    ("lg2.approx.f32", np.log2, (2, 99), relative(-22)),
    ("ex2.approx.f32", lambda x: np.exp2(x).astype(np.float32).astype(float), (-9, 9), ulps(2)),
    ("ex2.approx.f16", np.exp2, (-9, 9), relative(-9.9)),
    ("ex2.approx.ftz.bf16", np.exp2, (-9, 9), relative(-7)),
    ("tanh.approx.f32", np.tanh, (-9, 9), relative(-11)),
    ("tanh.approx.f16", np.tanh, (-2, 2), absolute(-10.987)),
    ("tanh.approx.bf16", np.tanh, (-2, 2), absolute(-8)),
    *((f"v_{name}_f32", function, (0.1, 9), ulps(1)) for name, function in _AMD_FUNCTIONS.items()),
    *((f"v_{name}_f16", function, (4.1, 4.9), ulps(1)) for name, function in _AMD_FUNCTIONS.items()),
    *((f"v_{name}_f64", _AMD_FUNCTIONS[name], (0.1, 9), ulps(2**29)) for name in ("rcp", "rsq", "sqrt")),
    ("v_rcp_iflag_f32", np.reciprocal, (0.1, 9), ulps(1)),
]


def type_of(instruction):
    return TYPES[instruction.replace("_", ".").rpartition(".")[2]]


@pytest.mark.parametrize("mode", SIDES)
@pytest.mark.parametrize(("instruction", "function", "interval", "bound"), BOUNDS, ids=[row[0] for row in BOUNDS])
def test_a_result_is_the_last_float_within_its_bound(instruction, function, interval, bound, mode):
    dtype, side = type_of(instruction), SIDES[mode]
    operands = np.random.default_rng(0).uniform(*interval, (1 + ("div" in instruction), 256)).astype(dtype)
    got, true = run(instruction, mode, *operands), function(*operands.astype(float))
    beyond = np.nextafter(got, dtype(side * np.inf))
    assert (np.abs(got.astype(float) - true) <= bound(true, dtype)).all()
    assert (side * (beyond.astype(float) - true) > bound(true, dtype)).all()


@pytest.mark.parametrize("mode", SIDES)
@pytest.mark.parametrize("instruction", dict.fromkeys(row[0] for row in BOUNDS))
def test_special_operands_give_what_they_always_do(instruction, mode):
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan], type_of(instruction))
    operands = [special, special[::-1].copy()][: 1 + ("div" in instruction)]
    assert run(instruction, mode, *operands).tobytes() == run(instruction, "nearest", *operands).tobytes()


@pytest.mark.parametrize(
    ("instruction", "operand", "low", "high"),
    [
        ("v_rcp_f32", -2, -0.5, -0.5),
        ("v_rsq_f32", 4, 0.5, 0.5),
        ("v_sqrt_f16", 4, 2, 2),
        ("v_log_f32", 1, 0, 0),
        ("v_sin_f32", 0.25, 1, 1),
        ("v_sqrt_f32", 16, 4 - 2**-22, 4 + 2**-21),
        ("v_rcp_f32", 2.0**126, 2**-126, 2**-126 + 2**-149),
        # Newton's method cannot leave 0.5, so the guides' promise that it converges rules that estimate out.
        ("v_rcp_f32", 2 - 2**-23, 0.5 + 2**-24, 0.5 + 2**-24),
        ("v_rcp_iflag_f32", 2 - 2**-23, 0.5, 0.5 + 2**-24),
        ("tanh.approx.f32", 2**-127, 2**-127, 2**-127),
        ("lg2.approx.f32", 1, -(2**-22), 2**-22),
        ("ex2.approx.f32", -149, 0, 3 * 2**-149),
        ("v_exp_f32", -1e-30, 1 - 2**-24, 1),
        ("ex2.approx.f32", -200, 0, 0),
        ("ex2.approx.f32", 128, np.inf, np.inf),
        ("rcp.rn.f32", 4, 0.25, 0.25),
    ],
)
def test_the_edges_of_a_bound(instruction, operand, low, high):
    x = np.array([operand], type_of(instruction))
    assert [float(run(instruction, mode, x)[0]) for mode in SIDES] == [low, high]


def test_both_halves_of_a_pair_move():
    x = np.float16([0.3, 1.7])
    assert (
        on_ptx("ex2.approx.f16x2", "high", x.view(np.uint32)).tobytes() == on_ptx("ex2.approx.f16", "high", x).tobytes()
    )


@pytest.mark.parametrize(
    ("chip", "body"),
    [
        ("gfx942", "v_sqrt_f32_sdwa v3, v2 dst_sel:DWORD src0_sel:DWORD"),
        ("gfx1100", "v_sqrt_f32 v3, |v2| ; s_waitcnt_depctr 0xfff"),
        ("gfx1201", "v_s_sqrt_f32 s8, 0x41100000 ; v_mov_b32 v3, s8"),
    ],
)
def test_each_launch_chooses_anew_in_every_encoding(chip, body):
    kernel = vy.load(amd.kernel(chip, f"v_mov_b32 v2, 9.0 ; {body} ; s_nop 4 ; {{store}} v1, v3, s[4:5]"))
    for mode, expected in [("high", 3 + 2**-22), ("low", 3 - 2**-22), ("nearest", 3)]:
        out = np.zeros(1, np.float32)
        assert kernel.launch(out, grid=1, block=1, approximations=mode).device == "sim"
        assert out[0] == expected
