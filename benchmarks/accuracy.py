"""The worst error of each math function, against NumPy in a wider type."""

import numpy as np

import vyre_py as vy

FUNCTIONS = {
    "Exp": np.exp,
    "Exp2": np.exp2,
    "Log": np.log,
    "Log2": np.log2,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "InverseSqrt": lambda x: 1 / np.sqrt(x),
}
WIDER = {np.float32: np.float64, np.float64: np.longdouble}


def samples(dtype, count):
    """Equal shares of every bit pattern, three everyday ranges and the multiples of pi / 2; then the edges."""
    random, info, share = np.random.default_rng(0), np.finfo(dtype), count // 5
    anywhere = random.integers(0, 2**info.bits, share, f"u{info.bits // 8}").view(dtype)
    everyday = [random.uniform(-limit, limit, share) for limit in (1.1, 10, 1.1 * np.log(info.max))]
    near_zeros = np.pi / 2 * np.floor(2 ** random.uniform(0, 40, share))
    edges = [0, 1, 0.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, np.log(info.max), 100, 1e-8]
    # The floats of each width that come closest to a multiple of pi / 2.
    edges.append(16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797)
    return np.concatenate(
        [anywhere, *(np.array(each, dtype) for each in (*everyday, near_zeros, edges, np.negative(edges)))]
    )


def errors_in_ulp(name, x, *, device="sim", ulp_budget=None):
    """For the native profile. A wrong NaN, infinity or sign of zero counts as infinitely wrong."""
    dtype = {4: vy.f32, 8: vy.f64}[x.itemsize]
    k = vy.KernelBuilder(name, block=256, profile="native")
    data, i = k.buffer("data", dtype), k.global_id()
    with k.if_(i < len(x)):
        data[i] = k.unary(getattr(vy.UnOp, name), data[i])
    got = x.copy()
    vy.compile(k, ulp_budget=ulp_budget).launch(got, grid=-(-len(x) // 256), device=device)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(WIDER[x.dtype.type]))
        nearest = exact.astype(x.dtype)
        errors = np.abs(got - exact) / np.spacing(np.nextafter(np.abs(nearest), 0))
    is_special = ~np.isfinite(nearest) | (exact == 0)
    is_right = np.where(np.isnan(nearest), np.isnan(got), (got == nearest) & (np.signbit(got) == np.signbit(nearest)))
    return np.where(is_special, np.where(is_right, 0, np.inf), np.nan_to_num(errors, nan=np.inf))


def report(count=1_000_000):
    print(f"Worst error in ulp over {count:,} samples, on the simulator")
    for name in FUNCTIONS:
        worst = {dtype.__name__: errors_in_ulp(name, samples(dtype, count)).max() for dtype in WIDER}
        print(f"  {name:12}", *(f"{width} {error:.2f}  " for width, error in worst.items()))
