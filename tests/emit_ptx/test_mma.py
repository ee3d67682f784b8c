import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import assembles, compiled, count
from vyre_py import (
    BindingLayout,
    BindingSlot,
    BindingVisibility,
    BinOp,
    DataType,
    Dispatch,
    KernelBody,
    KernelDescriptor,
    KernelOp,
    KernelOpKind,
    LiteralValue,
    MatrixMmaElement,
    MatrixMmaLayout,
    MatrixMmaShape,
    MemoryClass,
)

GROUP, PLACE = np.divmod(np.arange(32), 4)


def one_mma(element):
    """Written out as in Rust. Operand n of lane l is word 32 n + l of `fragments` or of `sums`."""
    ops = [KernelOp(KernelOpKind.LocalInvocationId, [0], 0)]
    for n in range(6):
        ops += [
            KernelOp(KernelOpKind.Literal, [n], 10 + n),
            KernelOp(KernelOpKind.BinOpKind(BinOp.Add), [0, 10 + n], 20 + n),
            KernelOp(KernelOpKind.LoadGlobal, [0, 20 + n], 30 + n),
        ]
    ops += [KernelOp(KernelOpKind.LoadGlobal, [1, 20 + n], 36 + n) for n in range(4)]
    kind = KernelOpKind.MatrixMma(
        shape=MatrixMmaShape.M16N8K16,
        a_layout=MatrixMmaLayout.RowMajor,
        b_layout=MatrixMmaLayout.ColMajor,
        a_type=element,
        b_type=element,
        accum_type=MatrixMmaElement.F32,
    )
    ops.append(KernelOp(kind=kind, operands=list(range(30, 40)), result=40))
    ops += [KernelOp(KernelOpKind.StoreGlobal, [1, 20 + n, 40 + n], None) for n in range(4)]
    slots = [
        BindingSlot(0, DataType.U32, 192, MemoryClass.Global, BindingVisibility.ReadOnly, "fragments"),
        BindingSlot(1, DataType.F32, 128, MemoryClass.Global, BindingVisibility.ReadWrite, "sums"),
    ]
    return KernelDescriptor(
        id="one_mma",
        bindings=BindingLayout(slots=slots),
        dispatch=Dispatch.new(32, 1, 1),
        body=KernelBody(ops=ops, child_bodies=[], literals=[LiteralValue.U32(32 * n) for n in range(6)]),
    )


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("element", "dtype", "target", "instructions"),
    [
        (MatrixMmaElement.F16, np.float16, "sm_75", 2),
        (MatrixMmaElement.F16, np.float16, "sm_80", 1),
        (MatrixMmaElement.BF16, ml_dtypes.bfloat16, "sm_80", 1),
        (MatrixMmaElement.TF32, np.float32, "sm_80", 1),
    ],
)
def test_one_mma_gives_numpys_product(element, dtype, target, instructions, optimize, device):
    random, depth = np.random.default_rng(0), 32 // np.dtype(dtype).itemsize
    a, b, c = (random.integers(-9, 10, shape).astype(np.float32) for shape in ((16, depth), (depth, 8), (16, 8)))
    # In words, A is 16 x 8 and the transpose of B is 8 x 8, whatever the element: the PTX manual's layout.
    a_words, b_words = (np.ascontiguousarray(matrix, dtype).view(np.uint32) for matrix in (a, b.T))
    words = [a_words[GROUP + 8 * (n % 2), PLACE + 4 * (n // 2)] for n in range(4)]
    words += [b_words[GROUP, PLACE + 4 * n] for n in range(2)]

    def spread(matrix):
        return np.array([matrix[GROUP + 8 * (n // 2), 2 * PLACE + n % 2] for n in range(4)])

    for launch in (vy.interpret, compiled(target, device, optimize=optimize)):
        sums = spread(c)
        launch(one_mma(element), np.array(words), sums, grid=1)
        np.testing.assert_array_equal(sums, spread(a @ b + c))
    kernel = vy.compile(one_mma(element), target, optimize=optimize)
    assert count(kernel, "mma.sync") == instructions
    assert assembles(kernel.text, target)


@pytest.mark.parametrize(
    ("element", "target", "lowest"),
    [("F16", "sm_70", "sm_75"), ("BF16", "sm_75", "sm_80"), ("TF32", "sm_75", "sm_80"), ("BF16", "sm_70", "sm_80")],
)
def test_a_target_that_cannot_names_the_lowest_that_can(element, target, lowest):
    with pytest.raises(
        vy.EmitError.UnsupportedOp, match=rf"op 23 \(MatrixMma\): {target} has no.*Fix: compile for {lowest}"
    ):
        vy.compile(one_mma(MatrixMmaElement[element]), target)
