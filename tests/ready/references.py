"""What each ready kernel should give, in float64 NumPy, and the means to compare."""

import math

import ml_dtypes
import numpy as np

from tests.kernels import assembles

F32, F16, BF16 = np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
#: Relative to an element. It allows for one rounding of the result, and in attention one of each weight.
TOLERANCES = {F32: 1e-5, F16: 2**-10, BF16: 2**-7}
MAIN_TARGETS = ["sm_80", "gfx942", "gfx1100"]
OTHER_TARGETS = ["sm_75", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "gfx90a", "gfx950", "gfx1201"]


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def rmsnorm(x, gamma=1, *, eps=2**-23):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gamma


def layernorm(x, gamma=1, beta=0, *, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * gamma + beta


def std(x, *, correction=1):
    return np.sqrt(x.var(-1) * x.shape[-1] / max(x.shape[-1] - correction, 0))


def gelu(x, *, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2


matmul = np.matmul


def attention(q, k, v, *, causal=False, mask=None, scale=None):
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(float)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    is_blind = np.isneginf(scores).all(-1, keepdims=True)
    return np.where(is_blind, 0, softmax(scores)) @ v


def check(kernel, *arrays, target, tiles=None, **options):
    """Runs it on the target's simulator and assembles it or, with no target, runs it on the GPU."""
    with np.errstate(all="ignore"):
        expected = globals()[kernel.__name__](*(each.astype(float) for each in arrays), **options)
    options |= {"tiles": tiles} if tiles else {}
    out = np.full(np.shape(expected), np.nan, arrays[0].dtype)
    result = kernel.launch(*arrays, out=out, target=target, device="sim" if target else "cuda", **options)
    assert_close(out, expected, is_relative=kernel.__name__ == "softmax")
    assert not target or assembles(kernel.compile(*arrays, target=target, **options).text, target)
    return result.counters


def assert_close(out, expected, is_relative=False):
    tolerance, scale = TOLERANCES[out.dtype], np.abs(np.nan_to_num(expected)).max(initial=0)
    floor = float(ml_dtypes.finfo(out.dtype).smallest_subnormal) + tolerance * scale * (not is_relative) / 2
    np.testing.assert_allclose(out.astype(float), expected, rtol=tolerance, atol=floor)
