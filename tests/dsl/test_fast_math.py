"""What each fast-math flag changes in a math function, and what it must leave alone."""

import math
import operator
import re

import numpy as np
import pytest

import vyre_py as vy
from tests.dsl.tables import NUMPY_TYPES, TARGETS, WAYS, assert_same_floats, build
from tests.kernels import assembles, count

UNARY = "exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh erf sqrt rsqrt reciprocal floor ceil trunc sign"
FLOAT_OPS = {
    **{name: lambda x, y, name=name: getattr(vy, name)(x) for name in f"{UNARY} isnan isinf isfinite".split()},
    **{name: getattr(vy, name) for name in ("pow", "copysign", "maximum", "minimum", "maxnum", "minnum", "truncmod")},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "ne")},
    "fma": lambda x, y: vy.fma(x, y, x),
    "fusable": lambda x, y: -x * abs(y) - round(x),
}


def kernel_of(formulas, target, *flags, dtype=vy.f32, profile="native", **options):
    columns = [np.zeros(64, NUMPY_TYPES[dtype])] * 2
    return vy.compile(build(formulas, columns, profile, flags)[0], target, **options)


def arithmetic(kernel):
    """The f32 instructions, in order."""
    found = re.findall(r"^\s+(v_\w+?_f32|[a-z0-9]+[.\w]*\.f32)", kernel.text, re.MULTILINE)
    return " ".join(each for each in found if not each.startswith(("ld.", "st.", "mov.")))


@pytest.mark.parametrize(
    ("formula", "ptx", "amdgcn"),
    [
        (FLOAT_OPS["exp2"], "ex2", "exp"),
        (FLOAT_OPS["exp"], "mul ex2", "mul exp"),
        (FLOAT_OPS["log2"], "lg2", "log"),
        (FLOAT_OPS["log"], "lg2 mul", "log mul"),
        (FLOAT_OPS["sin"], "sin", "mul sin"),
        (FLOAT_OPS["cos"], "cos", "mul cos"),
        (FLOAT_OPS["sqrt"], "sqrt", "sqrt"),
        (FLOAT_OPS["rsqrt"], "rsqrt", "rsq"),
        (FLOAT_OPS["reciprocal"], "rcp", "rcp"),
        (lambda x, y: 1 / x, "rcp", "rcp"),
        (lambda x, y: x / y, "rcp mul", "rcp mul"),
        (lambda x, y: x / 3, "mul", "mul"),
        (lambda x, y: 10000**x, "mul ex2", "mul exp"),
        (lambda x, y: x**-4, "mul mul rcp", "mul mul rcp"),
    ],
)
def test_afn_gives_the_bare_instruction(formula, ptx, amdgcn):
    expected = " ".join("mul.rn.f32" if name == "mul" else f"{name}.approx.ftz.f32" for name in ptx.split())
    assert arithmetic(kernel_of({0: formula}, "sm_80", "afn")) == expected
    for target in TARGETS[1:]:
        assert arithmetic(kernel_of({0: formula}, target, "afn")) == " ".join(f"v_{n}_f32" for n in amdgcn.split())


def test_afn_follows_the_targets_table():
    counts = [count(kernel_of({0: FLOAT_OPS["tanh"]}, target, "afn"), "tanh") for target in ("sm_70", "sm_75")]
    assert counts == [0, 1]


def test_no_other_flag_gives_an_approximation():
    others = [flag for flag in vy.FastMath if flag is not vy.FastMath.Approximate]
    assert "approx" not in kernel_of(FLOAT_OPS, "sm_80", *others).text


@pytest.mark.parametrize("target", ["sm_70", *TARGETS])
def test_the_forms_under_afn_are_near_the_functions(target):
    random = np.random.default_rng(0)
    x, y = (
        (random.uniform(-1.4, 1.4, 600) * 10.0 ** random.integers(-6, 1, 600)).astype("f4"),
        np.tile(np.float32([-3, 0, 0.7, 2]), 150),
    )
    wide = x.astype(np.float64)
    with np.errstate(all="ignore"):
        expected = {
            name: getattr(np, name)(wide) for name in ["exp", "exp2", "log", "log2", "sqrt", "sinh", "cosh", "tanh"]
        }
        expected |= {"erf": np.vectorize(math.erf)(wide), "pow": wide**y, "truediv": wide / y, "rsqrt": wide**-0.5}
    circular = {name: getattr(np, name)(wide) for name in ("sin", "cos", "tan")}
    for name, got in WAYS[target]({n: FLOAT_OPS[n] for n in expected | circular}, x, y, flags=["afn"]).items():
        np.testing.assert_allclose(got, (expected | circular)[name], 3e-5, 1e-6 * (name in circular), err_msg=name)


@pytest.mark.parametrize("target", TARGETS)
def test_tanh_and_erf_keep_their_limits_under_afn(target):
    x = np.float32([100, -100, np.inf, -0.0, np.nan, 1e30])
    for got in WAYS[target]({name: getattr(vy, name) for name in ("tanh", "erf")}, x, flags=["afn"]).values():
        assert_same_floats(got, [1, -1, 1, -0.0, np.nan, 1])


@pytest.mark.parametrize("target", TARGETS)
def test_flags_do_not_reach_inside_a_function(target):
    formulas = {name: FLOAT_OPS[name] for name in ("exp", "log", "pow", "mod", "tan")}
    flags = [flag for flag in vy.FastMath if flag is not vy.FastMath.Approximate]
    assert kernel_of(formulas, target, *flags).text == kernel_of(formulas, target).text


def test_every_float_op_in_a_scope_carries_its_flags_unless_it_has_its_own():
    own = {
        "own": lambda x, y: vy.exp(x, fastmath=["nsz", vy.FastMath.Contract]),
        "none": lambda x, y: vy.log(x, fastmath=()),
    }
    descriptor, _ = build(FLOAT_OPS | own, [np.zeros(1, "f4")] * 2, flags=["afn"])
    for each in (descriptor, vy.KernelDescriptor.from_json(descriptor.to_json())):
        computing = [op for op in each.ops_iter() if op.kind.variant_name in ("BinOpKind", "UnOpKind", "Fma")]
        flags = [" ".join(flag.value for flag in op.fast_math) for op in computing[1:]]
        assert flags == ["afn"] * (len(FLOAT_OPS) + 4) + ["contract nsz", ""]


def test_run_all_keeps_afn():
    descriptor, _ = build({0: lambda x: vy.exp2(x * 1) + vy.exp2(x, fastmath=())}, [np.zeros(1, "f4")], flags=["afn"])
    optimized = vy.lower.rewrites.run_all(descriptor)
    assert optimized != descriptor
    assert count(vy.compile(optimized), "ex2.approx.ftz") == 1


@pytest.mark.parametrize(("target", "division"), [("sm_80", ("div", "rcp")), ("gfx942", ("v_div_fixup",))])
def test_arcp_shares_a_reciprocal(target, division):
    formulas = {n: lambda x, y, n=n: (x + n) / y for n in range(4)}
    assert [count(kernel_of(formulas, target, *flags), division) for flags in ((), ["arcp"])] == [4, 1]


def test_ptxas_may_not_fuse_without_contract():
    formula = {0: lambda x, y: x * y + x}
    assert arithmetic(kernel_of(formula, "sm_80", "afn", "nnan", "nsz", "reassoc")) == "mul.rn.f32 add.rn.f32"
    assert arithmetic(kernel_of(formula, "sm_80", "contract")) == "fma.rn.f32"


def test_a_maximum_is_one_instruction_where_it_can_be():
    assert arithmetic(kernel_of({0: vy.maximum}, "sm_80")) == "max.NaN.f32"
    assert arithmetic(kernel_of({0: vy.maximum}, "sm_70", "nnan")) == "max.f32"
    assert arithmetic(kernel_of({0: lambda x, y: vy.where(y > x, y, x)}, "sm_70", "nnan", "nsz")) == "max.f32"


EACH_FLAG = ["", *(flag.value for flag in vy.FastMath), "fast"]


@pytest.mark.parametrize(
    ("dtype", "flag", "profile"),
    [
        pytest.param(
            t, flag, profile, marks=() if (t, flag, profile) == (vy.f16, "fast", "native") else pytest.mark.sweep
        )
        for t in (vy.f16, vy.bf16, vy.f32, vy.f64)
        for flag in EACH_FLAG
        for profile in ("native", "vyre")
        if profile == "native" or flag in ("", "fast")
    ],
    ids=str,
)
@pytest.mark.parametrize("target", TARGETS)
def test_every_op_type_and_flag_assembles(target, dtype, flag, profile):
    assert assembles(kernel_of(FLOAT_OPS, target, *flag.split(), dtype=dtype, profile=profile).text, target)
