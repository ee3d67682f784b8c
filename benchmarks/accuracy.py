"""The worst error of each math function against a wider type, in each mode of the simulators' approximations."""

import functools
import math
import operator
import re
from typing import NamedTuple

import numpy as np

import vyre_py as vy

TARGETS = ("sm_80", "gfx942")
MODES = ("nearest", "low", "high")
WIDER = {np.float32: np.float64, np.float64: np.longdouble}
_APPROXIMATE = re.compile(r"\.approx|div\.full|v_(s_)?(rcp|rsq|sqrt|exp|log|sin|cos)_")


def _erf(x):
    if x.dtype == np.float64:
        return np.vectorize(math.erf)(x)
    # NumPy has none for long doubles. The terms of this series are all positive, so nothing cancels.
    x = np.clip(x, -6.5, 6.5)
    total, doubled_square = np.ones_like(x), 2 * x * x
    for n in range(150, 0, -1):
        total = 1 + total * doubled_square / (2 * n + 1)
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh")},
    "erf": _erf,
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "x / y": np.divide,
}
_BINARY = {"pow": operator.pow, "x / y": operator.truediv}


def _edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 100, 1e-8, np.inf, np.nan, info.max, info.tiny, 1 / info.tiny, info.smallest_subnormal]
    sizes += [np.log(info.max), np.log(info.tiny), info.maxexp, info.minexp, info.minexp - info.nmant]
    # The floats of each width that come closest to a multiple of pi / 2.
    sizes = np.array([*sizes, 16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797], dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, np.inf)])
    return np.concatenate([sizes, -sizes])


@np.errstate(all="ignore")
def samples(name, dtype, count):
    """Equal shares of every bit pattern, three everyday ranges and the multiples of pi / 2; then the edges."""
    random, info, share, edges = np.random.default_rng(0), np.finfo(dtype), count // 5, _edges(dtype)
    anywhere = random.integers(0, 2**info.bits, share, f"u{info.bits // 8}").view(dtype)
    everyday = [random.uniform(-limit, limit, share) for limit in (1.1, 10, 1.1 * np.log2(info.max))]
    near_zeros = np.pi / 2 * np.floor(2 ** random.uniform(0, 40, share))
    x = np.concatenate([anywhere, *everyday, near_zeros], dtype=dtype)
    if name not in _BINARY:
        return [np.concatenate([x, edges])]
    y = random.permutation(x)
    if name == "pow":
        # Most pairs would overflow or vanish, so aim at results of every size, and take in bases close to 1.
        x[::7] = 1 + random.uniform(-1, 1, len(x[::7])) * 2 ** random.uniform(-info.nmant, 0, len(x[::7]))
        aimed = random.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(x)) / np.log2(np.abs(x))
        y = np.where(random.random(len(x)) < 0.9, np.where(x < 0, np.rint(aimed), aimed), y)
    pairs = np.meshgrid(edges, edges)
    return [np.concatenate([each, more.ravel()], dtype=dtype) for each, more in zip((x, y), pairs, strict=True)]


class Range(NamedTuple):
    """Where, and by what measure, the error of an `afn` form is worth stating."""

    name: str
    measure: str
    x: tuple[float, float]
    y: tuple[float, float] | None = None

    def samples(self, count):
        """Half are spread evenly, and half over the exponents."""
        random, operands = np.random.default_rng(0), []
        for low, high in filter(None, (self.x, self.y)):
            sizes = np.exp2(random.uniform(np.log2(max(low, 2.0**-126)), np.log2(high), count // 2))
            sizes = np.where((random.random(len(sizes)) < 0.5) & (-sizes >= low), -sizes, sizes)
            drawn = np.concatenate([random.uniform(low, high, count // 2), sizes, [low, high]], dtype=np.float32)
            operands.append(random.permutation(drawn))
        return operands

    def __str__(self):
        return ", ".join(f"{low:.4g} to {high:.4g}" for low, high in filter(None, (self.x, self.y)))


_NORMAL, _INVERTIBLE, _ANY = (2.0**-126, 3.4e38), (2.0**-126, 2.0**126), (-3.4e38, 3.4e38)
AFN_RANGES = [
    Range("exp2", "ulp", (-126, 127.99)),
    Range("exp", "ulp", (-1, 1)),
    Range("exp", "ulp", (-87, 88)),
    *(Range(name, *row) for name in ("log2", "log") for row in [("absolute", (0.5, 2)), ("ulp", (2, 3.4e38))]),
    *(Range(name, "absolute", (-limit, limit)) for name in ("sin", "cos") for limit in (6.283, 314.1)),
    Range("tan", "absolute", (-1, 1)),
    *(Range(name, "ulp", (-10, 10)) for name in ("sinh", "cosh")),
    Range("tanh", "absolute", (-20, 20)),
    Range("erf", "ulp", (-10, 10)),
    Range("pow", "ulp", (0.0625, 16), (-4, 4)),
    *(Range(name, "ulp", _NORMAL) for name in ("rsqrt", "sqrt")),
    Range("reciprocal", "ulp", _INVERTIBLE),
    Range("x / y", "ulp", _ANY, _INVERTIBLE),
]


class Trial:
    """One function on some operands, to be compiled and run in any number of ways."""

    def __init__(self, name, operands):
        self.name, self.operands, self.dtype = name, operands, operands[0].dtype

    @functools.cached_property
    @np.errstate(all="ignore")
    def exact(self):
        return FUNCTIONS[self.name](*(each.astype(WIDER[self.dtype.type]) for each in self.operands))

    def compile(self, target, *flags, profile="native", ulp_budget=None):
        element = {4: vy.f32, 8: vy.f64}[self.dtype.itemsize]
        k = vy.KernelBuilder("trial", block=256, profile=profile)
        inputs = [k.buffer(name, element, access="read") for name in "xy"[: len(self.operands)]]
        out, i = k.buffer("out", element), k.global_id()
        with k.if_(i < len(self.operands[0])), k.fastmath(*flags):
            out[i] = (_BINARY.get(self.name) or getattr(vy, self.name))(*(each[i] for each in inputs))
        return vy.compile(k, target, ulp_budget=ulp_budget)

    def results(self, kernel, mode="nearest", device="sim"):
        out = np.empty_like(self.operands[0])
        kernel.launch(*self.operands, out, grid=-(-len(out) // 256), approximations=mode, device=device)
        return out

    @np.errstate(all="ignore")
    def errors(self, got, measure="ulp", *, flushes=False):
        """A wrong NaN, infinity or sign of zero is infinitely wrong. If `flushes`, a zero stands for any subnormal."""
        info, exact = np.finfo(self.dtype), self.exact
        nearest, beyond = exact.astype(self.dtype), np.ldexp(exact.dtype.type(1), info.maxexp)
        errors = np.abs(np.clip(got, -beyond, beyond) - exact)  # an overflow just too soon is a small error
        if flushes:
            errors = np.where(got == 0, np.maximum(errors - info.tiny, 0), errors)
        if measure == "absolute":
            return np.nan_to_num(errors, nan=np.inf)
        errors = np.ldexp(errors, info.nmant - np.clip(np.frexp(exact)[1] - 1, info.minexp, info.maxexp - 1))
        is_right = np.where(np.isnan(exact), np.isnan(got), (got == nearest) & (np.signbit(got) == np.signbit(nearest)))
        errors = np.where(np.isnan(errors) | (exact == 0), np.inf, errors)
        return np.where(is_right & (~np.isfinite(nearest) | (exact == 0)), 0, errors)


def modes_of(kernel):
    """Without an approximate instruction, the other two would only repeat the first."""
    return MODES if any(map(_APPROXIMATE.search, kernel.stats.by_opcode)) else MODES[:1]


def _figures(trial, measure="ulp", *flags):
    """A cell for each target: nearest, low and high, or one figure where they cannot differ."""
    for target in TARGETS:
        kernel = trial.compile(target, *flags)
        worst = (
            trial.errors(trial.results(kernel, mode), measure, flushes=bool(flags)).max() for mode in modes_of(kernel)
        )
        yield ", ".join(f"{error:.2f}" if measure == "ulp" else f"{error:.1e}" for error in worst)


def _print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report(count=1_000_000):
    print(f"Worst error in ulp over {count:,} samples of f32 and a tenth as many of f64: nearest, low, high")
    _print_row("function", *(f"{width}, {target}" for width in ("f32", "f64") for target in TARGETS))
    for name in FUNCTIONS:
        trials = Trial(name, samples(name, np.float32, count)), Trial(name, samples(name, np.float64, count // 10))
        _print_row(f"`{name}`", *(cell for trial in trials for cell in _figures(trial)))
    print("\nWith afn")
    _print_row("function", "range", "measure", *TARGETS)
    for row in AFN_RANGES:
        _print_row(
            f"`{row.name}`", row, row.measure, *_figures(Trial(row.name, row.samples(count)), row.measure, "afn")
        )
