"""Random tile programs. Their numbers are small integers, so that every order of summing gives the same bits."""

import random
from typing import NamedTuple

import numpy as np

import vyre_py as vy
from vyre_py import tile

_BLOCKS = (1, 2, 3, 8, 16, 16, 20, 32, 32, 64)
_TYPES = {vy.f16: np.float16, vy.f32: np.float32, vy.i32: np.int32, vy.i8: np.int8, vy.boolean: np.bool_}


class Sample(NamedTuple):
    program: tile.Program
    arguments: list

    def run(self, run, **options):
        """The bytes of the results."""
        results = self.arguments[-2:]
        before = [each.copy() for each in results]
        run(*self.arguments, **options)
        after = [(each + 0).tobytes() for each in results]  # the sign of a zero does depend on the order
        for each, saved in zip(results, before, strict=True):
            each[...] = saved
        return after


class _Author:
    def __init__(self, draw, budget):
        self.draw, self.budget = draw, budget
        self.rows, self.columns, self.depth = (draw.choice(_BLOCKS) for _ in range(3))

    def write(self, a, b, c, row, scale, out, totals):
        self.a, self.b, self.c, self.row, self.scale = a, b, c, row, scale
        m, n = out.shape
        self.down, self.across = tile.grid((m, self.rows), (n, self.columns))
        self.pool = []
        result = self.tile()
        while self.budget > 0:
            result = self.tile()
        out[self.down, self.across] = result
        totals[self.down, self.across.start // self.columns] = self.draw.choice(self.pool).sum(1)

    def tile(self):
        """An f32 tile of the workgroup's shape, with whole numbers from -4 to 4."""
        self.budget -= 1
        if self.pool and self.draw.random() < 0.3:
            return self.draw.choice(self.pool)
        makers = [self.loaded, self.shifted, self.positions, self.product, self.long_row]
        if self.budget > 0:
            makers += [self.combined, self.combined, self.reduced, self.reduced, self.chained, self.looped, self.chosen]
        made = tile.full((self.rows, self.columns), self.draw.choice(makers)())
        self.pool.append(made - 8 * vy.floor(made * 0.125 + 0.5))
        return self.pool[-1]

    def loaded(self):
        return self.c[self.down, self.across]

    def shifted(self):
        down, across = (
            tile.Span(each.start + self.draw.randint(0, 8) - 4, each.length) for each in (self.down, self.across)
        )
        return self.c[down, across] if self.draw.random() < 0.5 else self.c[across, down].T

    def positions(self):
        return vy.f32(self.down.positions[:, None] % 5) * self.scale + vy.f32(self.row[self.across])

    def product(self):
        depth = slice(None) if self.draw.random() < 0.6 else tile.Span(self.draw.choice([0, 8]), self.depth)
        left = self.a[self.down, depth]
        left = left + 1 if self.draw.random() < 0.3 else left
        return left @ (self.b[depth, self.across] if self.draw.random() < 0.7 else self.a[self.across, depth].T)

    def long_row(self):
        x = self.a[self.down, :] if self.draw.random() < 0.7 else self.b[:, self.across].T[:, :]
        centred = vy.f32(x) - x.max(-1, keepdims=True)
        reduced = (centred * centred).sum(-1, keepdims=True) + x.min(-1, keepdims=True)
        return reduced if x.shape[0] == self.rows else reduced.T

    def combined(self):
        x, y = self.tile(), self.tile()
        return self.draw.choice([lambda: x + y, lambda: x * y, lambda: vy.where(x < y, x, -y), lambda: vy.f16(x) - y])()

    def reduced(self):
        x, axis = self.tile(), self.draw.randrange(2)
        x = self.draw.choice([vy.f32, vy.f32, vy.i32, vy.f16, vy.i64, vy.boolean])(x)
        reduced = getattr(x, self.draw.choice(["sum", "max", "min"]))(axis, keepdims=True)
        return vy.f32(reduced.sum(1 - axis) if self.draw.random() < 0.3 else reduced) + self.tile()

    def chained(self):
        x = vy.f16(self.tile())
        if self.draw.random() < 0.6:
            return x @ self.b[tile.Span(0, self.columns), self.across]
        return self.a[self.down, tile.Span(0, self.rows)] @ x

    def inside(self, write):
        outer = list(self.pool)
        made = write()
        self.pool = outer
        return made

    def looped(self):
        def iteration(span, x, y):
            product = self.a[self.down, span] @ self.b[span, self.across] if self.draw.random() < 0.6 else 1
            return y, self.inside(self.tile) + (x + product)

        stop = self.a.shape[1] if self.depth >= 8 else self.draw.choice([0, 1, 5])
        return tile.loop((stop, self.depth), iteration, self.tile(), self.tile())[self.draw.randrange(2)]

    def chosen(self):
        condition = self.down.start == 0 if self.draw.random() < 0.5 else self.tile().sum() > 0
        return tile.when(condition, lambda x: x + self.inside(self.tile), self.tile())


def _array(draw, generator, shape, dtype):
    """Dense, transposed, or a view with gaps."""

    def numbers(*shape):
        return generator.integers(-2, 3, shape).astype(dtype)

    layout = draw.randrange(6)
    if layout == 0:
        return numbers(*shape[::-1]).T
    if layout == 1:
        gap = draw.choice([1, 8])
        return numbers(*shape[:-1], shape[-1] + gap)[..., gap:]
    return numbers(*shape)[::-1] if layout == 2 else numbers(*shape)


def sample_from_seed(seed):
    return sample_from(random.Random(seed), seed)


def sample_from(draw, seed=0):
    """`draw` makes every choice but the arrays' contents."""
    author, generator = _Author(draw, budget=6), np.random.default_rng(seed)
    m, n = (draw.choice([block, 2 * block, draw.randint(1, 2 * block)]) for block in (author.rows, author.columns))
    k = draw.choice([1, 16, 24, 64, 77])
    sizes = {"m": m, "n": n, "k": k, "blocks": -(-n // author.columns)}
    declared = {name: size if draw.random() < 0.3 and name != "k" else name for name, size in sizes.items()}
    tensors = {
        "a": (vy.f16, "m", "k"),
        "b": (vy.f16, "k", "n"),
        "c": (draw.choice(list(_TYPES)), "m", "n"),
        "row": (draw.choice(list(_TYPES)), "n"),
        "scale": None,
        "out": (draw.choice([vy.f16, vy.f32]), "m", "n"),
        "totals": (vy.f32, "m", "blocks"),
    }
    parameters = {
        name: tile.Tensor.of(kind[0], *map(declared.get, kind[1:])) if kind else vy.f32
        for name, kind in tensors.items()
    }
    options = {"warps": draw.choice([None, None, 1, 2, 4, 8]), "stages": draw.choice([None, 1, 2, 4])}
    arguments = [
        _array(draw, generator, [sizes[dim] for dim in kind[1:]], _TYPES[kind[0]]) if kind else 2.0
        for kind in tensors.values()
    ]
    return Sample(tile.Program(f"random_{seed}", parameters, author.write, **options), arguments)
