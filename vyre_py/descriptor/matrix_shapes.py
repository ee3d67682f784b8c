"""Each `MatrixMma` shape, defined once: its size, its subgroup, its elements and where they lie in the lanes."""

from __future__ import annotations

from dataclasses import dataclass

from .enums import MatrixMmaElement, MatrixMmaShape

#: A move within a matrix, in rows and columns.
Step = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Fragment:
    """Where a matrix lies in a subgroup. Each set bit of a lane's number, and of an element's, adds one step.

    An element of A or B is half of a word, low half first. A step of (0, 0) means that lanes hold copies.
    """

    lane_steps: tuple[Step, ...]
    element_steps: tuple[Step, ...]

    @property
    def elements(self) -> int:
        """How many each lane holds."""
        return 1 << len(self.element_steps)

    @property
    def has_copies(self) -> bool:
        return (0, 0) in self.lane_steps

    def place(self, lane: int, element: int) -> Step:
        """The row and the column of one element."""
        bits = lane | element << len(self.lane_steps)
        steps = [step for bit, step in enumerate(self.lane_steps + self.element_steps) if bits >> bit & 1]
        return sum(rows for rows, _ in steps), sum(columns for _, columns in steps)

    def transposed(self) -> Fragment:
        return Fragment(tuple((c, r) for r, c in self.lane_steps), tuple((c, r) for r, c in self.element_steps))


@dataclass(frozen=True, slots=True)
class MatrixShape:
    """A is m by k, B is k by n, and the sums are m by n. A TF32 element fills a word, which halves k."""

    m: int
    n: int
    k: int
    a: Fragment
    b: Fragment
    c: Fragment
    elements: tuple[MatrixMmaElement, ...] = (MatrixMmaElement.F16, MatrixMmaElement.BF16)
    #: Whether Rust lacks it.
    is_extension: bool = True

    @property
    def lanes(self) -> int:
        return 1 << len(self.c.lane_steps)

    @property
    def a_words(self) -> int:
        return self.a.elements // 2

    @property
    def b_words(self) -> int:
        return self.b.elements // 2

    @property
    def sums(self) -> int:
        return self.c.elements

    @property
    def factor_words(self) -> int:
        """The operands before the sums."""
        return self.a_words + self.b_words


def _down(*rows: int) -> tuple[Step, ...]:
    return tuple((each, 0) for each in rows)


def _across(*columns: int) -> tuple[Step, ...]:
    return tuple((0, each) for each in columns)


def _amd(size: int, k: int, depth: Fragment, rows: Fragment) -> MatrixShape:
    """The low lane bits count the columns of B and of the sums, and A lies as B's transpose. The rest is given."""
    columns = _across(*(1 << bit for bit in range(size.bit_length() - 1)))
    b, c = (Fragment(columns + rest.lane_steps, rest.element_steps) for rest in (depth, rows))
    return MatrixShape(size, size, k, b.transposed(), b, c)


_QUADS = _across(2, 4) + _down(1, 2, 4)
_MFMA_16_ROWS = Fragment(_down(4, 8), _down(1, 2))
_MFMA_32_ROWS = Fragment(_down(4), _down(1, 2, 8, 16))

MATRIX_SHAPES = {
    MatrixMmaShape.M16N8K16: MatrixShape(
        m=16,
        n=8,
        k=16,
        a=Fragment(_QUADS, _across(1) + _down(8) + _across(8)),
        b=Fragment(_QUADS, _across(1, 8)).transposed(),
        c=Fragment(_QUADS, _across(1) + _down(8)),
        elements=(MatrixMmaElement.F16, MatrixMmaElement.BF16, MatrixMmaElement.TF32),
        is_extension=False,
    ),
    MatrixMmaShape.Mfma16x16x16: _amd(16, 16, Fragment(_down(4, 8), _down(1, 2)), _MFMA_16_ROWS),
    MatrixMmaShape.Mfma32x32x8: _amd(32, 8, Fragment(_down(4), _down(1, 2)), _MFMA_32_ROWS),
    MatrixMmaShape.Mfma16x16x32: _amd(16, 32, Fragment(_down(8, 16), _down(1, 2, 4)), _MFMA_16_ROWS),
    MatrixMmaShape.Mfma32x32x16: _amd(32, 16, Fragment(_down(8), _down(1, 2, 4)), _MFMA_32_ROWS),
    MatrixMmaShape.Wmma16x16x16Rdna3: _amd(
        16, 16, Fragment(_down(0), _down(1, 2, 4, 8)), Fragment(_down(1), _down(2, 4, 8))
    ),
    MatrixMmaShape.Wmma16x16x16Rdna4: _amd(
        16, 16, Fragment(_down(4), _down(1, 2, 8)), Fragment(_down(8), _down(1, 2, 4))
    ),
}

#: `LoadMatrix` gives M16N8K16's fragments.
LOAD_MATRIX_LANES = MATRIX_SHAPES[MatrixMmaShape.M16N8K16].lanes
