"""saxpy, softmax and layernorm, with the shapes and the accuracy of the peers' kernels: 256 threads, rows of 4096."""

from functools import reduce

import numpy as np

import vyre_py as vy

THREADS, ROW = 256, 4096
#: Lets exp, the reciprocal and the inverse root use the approximate instructions, as the peers do.
ULP_BUDGET = 128


def buffer(k, name, access="read"):
    return k.buffer(name, vy.f32, access=access, align=16, noalias=True)


def saxpy(wave):
    k = vy.KernelBuilder("saxpy", block=THREADS, profile="native", subgroup_size=wave)
    x, y, a, n = buffer(k, "x"), buffer(k, "y", "read_write"), k.scalar("a", vy.f32), k.scalar("n", vy.u32)
    first = k.global_id() * 4
    with k.if_(first < n):
        y.store(first, [k.fma(a, p, q) for p, q in zip(x.load(first, 4), y.load(first, 4), strict=True)])
    return k.descriptor()


class Rows:
    """A workgroup holds one row, sixteen elements to a thread."""

    def __init__(self, name, wave):
        self.k = vy.KernelBuilder(name, block=THREADS, profile="native", subgroup_size=wave)
        self.wave, self.reductions = wave, 0

    def places(self, row=0):
        return [row + vy.u64(self.k.local_id() * 4) + start for start in range(0, ROW, THREADS * 4)]

    def own_places(self):
        return self.places(vy.u64(self.k.workgroup_id()) * ROW)

    def load(self, source, places):
        return [value for place in places for value in source.load(place, 4)]

    def store(self, destination, values):
        for number, place in enumerate(self.own_places()):
            destination.store(place, values[4 * number : 4 * number + 4])

    def combine(self, name, value):
        k, waves = self.k, THREADS // self.wave
        self.reductions += 1
        partial = k.shared(f"partial_{self.reductions}", vy.f32, waves)
        value = k.reduce(vy.SubgroupReduceOp[name], value)
        with k.if_(k.lane_id() == 0):
            partial[k.local_id() // self.wave] = value
        k.barrier()
        return self.fold(name, [partial[wave] for wave in range(waves)])

    def fold(self, name, values):
        return reduce(lambda x, y: self.k.binary(getattr(vy.BinOp, name), x, y), values)


def softmax(wave):
    rows = Rows("softmax", wave)
    k, x, y = rows.k, buffer(rows.k, "x"), buffer(rows.k, "y", "write")
    values = rows.load(x, rows.own_places())
    top = rows.combine("Max", rows.fold("Max", values))
    weights = [k.unary(vy.UnOp.Exp, value - top) for value in values]
    scale = k.unary(vy.UnOp.Reciprocal, rows.combine("Add", rows.fold("Add", weights)))
    rows.store(y, [weight * scale for weight in weights])
    return k.descriptor()


def layernorm(wave):
    rows = Rows("layernorm", wave)
    k = rows.k
    x, gamma, beta, y = buffer(k, "x"), buffer(k, "gamma"), buffer(k, "beta"), buffer(k, "y", "write")
    eps = k.scalar("eps", vy.f32)
    values = rows.load(x, rows.own_places())
    mean = rows.combine("Add", rows.fold("Add", values)) * (1 / ROW)
    centred = [value - mean for value in values]
    squares = reduce(lambda total, value: k.fma(value, value, total), centred[1:], centred[0] * centred[0])
    scale = k.unary(vy.UnOp.InverseSqrt, k.fma(rows.combine("Add", squares), 1 / ROW, eps))
    columns = zip(centred, rows.load(gamma, rows.places()), rows.load(beta, rows.places()), strict=True)
    rows.store(y, [k.fma(value * scale, gain, bias) for value, gain, bias in columns])
    return k.descriptor()


KERNELS = {"saxpy": saxpy, "softmax": softmax, "layernorm": layernorm}


def check(name, launch):
    """Runs `launch(*arguments, grid=)` on two rows, against float64 NumPy."""
    x, y, gamma, beta = np.random.default_rng(0).standard_normal((4, 2, ROW), np.float32)
    wide = x.astype(float)
    weights, centred = np.exp(wide), wide - wide.mean(1, keepdims=True)
    arguments, grid, expected = {
        "saxpy": ((x, y, np.float32(3), np.uint32(x.size)), 8, 3 * wide + y),
        "softmax": ((x, y), 2, weights / weights.sum(1, keepdims=True)),
        "layernorm": (
            (x, gamma[0], beta[0], y, np.float32(1e-5)),
            2,
            centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * gamma[0] + beta[0],
        ),
    }[name]
    launch(*arguments, grid=grid)
    np.testing.assert_allclose(y, expected, rtol=2e-5, atol=1e-6 * (name != "softmax"))
