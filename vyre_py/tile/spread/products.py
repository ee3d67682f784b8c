"""The layouts of a matmul, from those of the target's matrix instruction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...descriptor import MatrixMmaElement, MatrixMmaShape
from ...descriptor.matrix_shapes import MATRIX_SHAPES, Fragment
from ...dsl.dtypes import bf16, f16
from ...errors import EmitError
from ...targets import Feature, Isa, Target, targets_with
from ..ir import Op
from .layouts import Layout, Shape, Step, clipped, filled, padded, steps

_ELEMENTS = {f16: (MatrixMmaElement.F16, Feature.MMA_F16), bf16: (MatrixMmaElement.BF16, Feature.MMA_BF16)}
#: The first row that a target has: its shape for tall tiles, and for short ones.
_SHAPES = {
    Feature.MFMA_DOUBLE_DEPTH: (MatrixMmaShape.Mfma32x32x16, MatrixMmaShape.Mfma16x16x32),
    Feature.MFMA: (MatrixMmaShape.Mfma32x32x8, MatrixMmaShape.Mfma16x16x16),
    Feature.WMMA_RDNA3: (MatrixMmaShape.Wmma16x16x16Rdna3,) * 2,
    Feature.WMMA_RDNA4: (MatrixMmaShape.Wmma16x16x16Rdna4,) * 2,
    Feature.MMA_F16: (MatrixMmaShape.M16N8K16,) * 2,
}
#: 16-bit elements in the widest read of shared memory.
_RUN = 8


class Instruction(NamedTuple):
    """A matrix instruction, turned so that a lane's sums lie along a row, as the next matmul's A does."""

    shape: MatrixMmaShape
    element: MatrixMmaElement
    #: Whether it is given B's transpose and A's, and so makes the transpose of the product.
    is_swapped: bool
    a: Fragment
    b: Fragment
    c: Fragment
    m: int
    n: int
    k: int


def choose_instruction(op: Op, target: Target, rows_per_subgroup: int) -> Instruction:
    dtype = op.args[0].type
    if dtype not in _ELEMENTS:
        problem = f"matrix cores take f16 and bf16, and this matmul has {dtype}"
        raise EmitError.UnsupportedDataType(problem, where=op.line, fix="convert its operands, as in vy.f16(x)")
    element, feature = _ELEMENTS[dtype]
    if feature not in target.features:
        problem = f"{target.name} has no matrix cores for {dtype}"
        raise EmitError.UnsupportedOp(problem, where=op.line, fix=f"compile for {targets_with(feature)}")
    tall, short = next(shapes for needed, shapes in _SHAPES.items() if needed in target.features)
    name = tall if rows_per_subgroup >= MATRIX_SHAPES[tall].m else short
    shape = MATRIX_SHAPES[name]
    if target.isa is Isa.PTX:
        return Instruction(name, element, False, shape.a, shape.b, shape.c, shape.m, shape.n, shape.k)
    fragments = shape.b.transposed(), shape.a.transposed(), shape.c.transposed()
    return Instruction(name, element, True, *fragments, shape.n, shape.m, shape.k)


def as_steps(moves: Sequence[tuple[int, int]]) -> Layout:
    return tuple(Step(0, rows) if rows else Step(1, columns) if columns else None for rows, columns in moves)


class Product(NamedTuple):
    instruction: Instruction
    #: Of A, of B and of the sums. They may step past a small tile's end.
    a: Layout
    b: Layout
    c: Layout

    @property
    def depth_steps(self) -> list[int]:
        return [step.distance for step in self.a if step and step.axis == 1]

    @property
    def depth(self) -> int:
        """The lanes of one instruction lie within this many positions along k."""
        return max([self.instruction.k, *(2 * distance for distance in self.depth_steps)])


def sums_layout(instruction: Instruction, shape: Shape, bits: int, *, keeps_rows: bool) -> Layout:
    """Subgroups get pieces that are as square as can be or, with `keeps_rows`, whole rows."""
    lanes, piece, chosen = as_steps(instruction.c.lane_steps), [padded(length) for length in shape], list[Step]()
    for _ in range(bits - len(lanes)):
        axes = [axis for axis, least in enumerate((instruction.m, instruction.n)) if piece[axis] > least]
        if axes := axes[:1] if keeps_rows and 0 in axes else [] if keeps_rows else axes:
            axis = max(axes, key=piece.__getitem__)
            piece[axis] //= 2
            chosen.append(Step(axis, piece[axis]))
    return lanes + filled(sorted(chosen), bits - len(lanes))


def product(instruction: Instruction, sums: Layout, a_shape: Shape, held: Layout | None) -> Product:
    """Any order of k will do if A and B agree. It is that of `held`, in which A is at hand, if that can serve."""
    lanes = as_steps(instruction.a.lane_steps)
    native = [step.distance for step in lanes if step and step.axis == 1]
    choices = [native]
    if instruction.is_swapped:
        run = max(instruction.a.elements, _RUN)
        if a_shape[1] % (run << len(native)) == 0:  # one read then serves several instructions
            choices.insert(0, [step.distance for step in steps(1, run, run << len(native))])
        if held:
            theirs = [other.distance for own, other in zip(lanes, held, strict=False) if own and own.axis and other]
            choices += [theirs] * (len(theirs) == len(native))
    products = [_with_depth_steps(instruction, sums, distances) for distances in choices]
    return next((each for each in products if clipped(each.a, a_shape) == held), products[0])


def _with_depth_steps(instruction: Instruction, sums: Layout, distances: list[int]) -> Product:
    def operand(fragment: Fragment, depth_axis: int) -> Layout:
        lanes, depths = as_steps(fragment.lane_steps), iter(distances)
        lanes = tuple(Step(depth_axis, next(depths)) if step and step.axis == depth_axis else step for step in lanes)
        return lanes + tuple(step if step and step.axis != depth_axis else None for step in sums[len(lanes) :])

    return Product(instruction, operand(instruction.a, 1), operand(instruction.b, 0), sums)
