"""Matrix ops on AMD's five chips, against NumPy."""

import numpy as np
import pytest

import vyre_py as vy
from tests.descriptor.fragments import LAYOUTS, NATIVE_SHAPES, Product, read, write
from tests.kernels import count

CDNA = ("gfx90a", "gfx942", "gfx950")
CHIPS = (*CDNA, "gfx1100", "gfx1201")
HOMES = {
    "Mfma16x16x16": CDNA,
    "Mfma32x32x8": CDNA,
    "Mfma16x16x32": ("gfx950",),
    "Mfma32x32x16": ("gfx950",),
    "Wmma16x16x16Rdna3": ("gfx1100",),
    "Wmma16x16x16Rdna4": ("gfx1201",),
}
NATIVE = [(shape, chip) for shape, chips in HOMES.items() for chip in chips]
EVERY = [*NATIVE, *(("M16N8K16", chip) for chip in CHIPS)]

#: Enough to go twice round a loop that is unrolled by four, and twice round the loop for what is left.
TRIPS = 10

#: The default run keeps to optimised code.
both_ways = pytest.mark.parametrize("optimize", [True, pytest.param(False, marks=pytest.mark.sweep)])


def _unless_first(shape, chip):
    """The default run has each shape once, and M16N8K16 once for each kind of matrix core."""
    is_first = chip == HOMES[shape][0] if shape in HOMES else chip in ("gfx942", "gfx1100", "gfx1201")
    return [] if is_first else [pytest.mark.sweep]


def sums_after(kernel, product, *more, grid=1):
    sums = product.c.copy()
    kernel.launch(product.a, product.b, sums, *more, grid=grid)
    return sums


@both_ways
@pytest.mark.parametrize("element", ["F16", "BF16"])
@pytest.mark.parametrize(("shape", "chip"), NATIVE)
def test_a_native_shape_is_one_instruction(shape, chip, element, optimize):
    product = Product(shape, element, 4)
    kernel = vy.compile(product.kernel(2 * LAYOUTS[shape].lanes), chip, optimize=optimize)
    np.testing.assert_array_equal(sums_after(kernel, product, grid=2), product.ab + product.c)
    assert count(kernel, "v_mfma") + count(kernel, "v_wmma") == 1


@both_ways
@pytest.mark.parametrize(("element", "block"), [("F16", 32), ("F16", 128), ("BF16", 96), ("TF32", 96)])
@pytest.mark.parametrize("chip", CHIPS)
def test_m16n8k16(chip, element, block, optimize):
    product = Product("M16N8K16", element, 2 * block // 32)
    kernel = vy.compile(product.kernel(block), chip, optimize=optimize)
    np.testing.assert_array_equal(sums_after(kernel, product, grid=2), product.ab + product.c)


@pytest.mark.parametrize("chip", CHIPS)
def test_tf32_ignores_the_low_bits(chip):
    product = Product("M16N8K16", "TF32", 2)
    product.a |= 0x1FFF
    product.b |= 0x1FFF
    np.testing.assert_array_equal(sums_after(vy.compile(product.kernel(64), chip), product), product.ab + product.c)


@pytest.mark.parametrize("element", ["F16", "TF32"])
@pytest.mark.parametrize("chip", CHIPS)
def test_a_nan_stays_in_its_own_row_and_subgroup(chip, element):
    product = Product("M16N8K16", element, 2)
    product.a[1, 0, 0] = 0x7FC07FC0
    expected = product.ab + product.c
    expected[1, :4, :2] = np.nan
    np.testing.assert_array_equal(sums_after(vy.compile(product.kernel(64), chip), product), expected)


@both_ways
@pytest.mark.parametrize("chip", CHIPS)
def test_two_subgroups_of_a_wave_take_different_branches(chip, optimize):
    product = Product("M16N8K16", "F16", 5)
    k, a, b, c = product.builder(160)
    kept, i = k.buffer("kept", vy.u32), k.local_id()
    fragments = read(a, i, product.a), read(b, i, product.b)
    sums, others = [k.var(each) for each in read(c, i, product.c)], [kept[i * 12 + n] for n in range(12)]

    def accumulate():
        for variable, value in zip(sums, product.mma(k, *fragments, [each.value for each in sums]), strict=True):
            variable.value = value

    with k.if_(i // 32 % 3 == 0):
        accumulate()
    with k.else_(), k.loop(i // 32):
        accumulate()
    write(c, i, [each.value for each in sums])
    write(kept, i, others[::-1])

    given = np.arange(160 * 12, dtype=np.uint32).reshape(160, 12)
    result = sums_after(vy.compile(k, chip, optimize=optimize), product, reversed_ := given.copy())
    np.testing.assert_array_equal(result, np.array([1, 1, 2, 1, 4])[:, None, None] * product.ab + product.c)
    np.testing.assert_array_equal(reversed_, given[:, ::-1])


@both_ways
@pytest.mark.parametrize("chip", CHIPS)
def test_one_subgroup_of_a_wave_has_returned(chip, optimize):
    product = Product("M16N8K16", "BF16", 4)
    k, a, b, c = product.builder(128)
    i = k.local_id()
    with k.if_((i < 32) | (i >= 96)):
        k.return_()
    write(c, i, product.mma(k, read(a, i, product.a), read(b, i, product.b), read(c, i, product.c)))
    result = sums_after(vy.compile(k, chip, optimize=optimize), product)
    np.testing.assert_array_equal(result, np.array([0, 1, 1, 0])[:, None, None] * product.ab + product.c)


def accumulating(product, tiles):
    """One subgroup adds the products of `steps` rows of fragments to `tiles` sets of sums."""
    lanes = product.layout.lanes
    k, a, b, c = product.builder(lanes)
    steps, i = k.scalar("steps", vy.u32), k.local_id()
    sums = [[k.var(each) for each in read(c, i + tile * lanes, product.c)] for tile in range(tiles)]
    with k.loop(steps) as step:
        for tile, variables in enumerate(sums):
            at = i + (step * tiles + tile) * lanes
            values = product.mma(k, read(a, at, product.a), read(b, at, product.b), [each.value for each in variables])
            for variable, value in zip(variables, values, strict=True):
                variable.value = value
    for tile, variables in enumerate(sums):
        write(c, i + tile * lanes, [each.value for each in variables])
    return k


def assert_accumulates(kernel, product, steps):
    expected = product.ab[:steps].sum(axis=0) + product.c[0]
    np.testing.assert_array_equal(sums_after(kernel, product, steps)[0], expected)


@both_ways
@pytest.mark.parametrize(("shape", "chip"), [pytest.param(*each, marks=_unless_first(*each)) for each in EVERY])
def test_accumulation_in_a_loop(shape, chip, optimize):
    product = Product(shape, "F16", TRIPS, 2)
    kernel = vy.compile(accumulating(product, 2), chip, optimize=optimize)
    for steps in (0, TRIPS):
        assert_accumulates(kernel, product, steps)


@pytest.mark.parametrize("chip", ["gfx942", *(pytest.param(c, marks=pytest.mark.sweep) for c in ("gfx90a", "gfx950"))])
def test_sums_beyond_the_vgprs_live_in_agprs(chip):
    product = Product("Mfma32x32x8", "BF16", 2, 18)
    kernel = vy.compile(accumulating(product, 18), chip)
    assert kernel.stats.accumulator_registers >= 18 * 16 - 256
    assert kernel.stats.scratch_bytes == 0
    assert_accumulates(kernel, product, 2)


@pytest.mark.sweep
@pytest.mark.parametrize(("shape", "chip"), EVERY)
def test_sums_beyond_a_register_budget_are_spilled(shape, chip):
    product = Product(shape, "F16", 2, tiles := 96 // Product(shape, "F16").c.shape[-1])
    kernel = vy.compile(accumulating(product, tiles), chip, max_registers=64)
    assert kernel.stats.registers <= 64
    assert_accumulates(kernel, product, 2)


@pytest.mark.parametrize(("shape", "chip"), EVERY)
def test_a_result_is_the_next_factor(shape, chip):
    """The high halves of the sums are bf16 integers, so the second product is exact too."""
    product = Product(shape, "BF16")
    k, a, b, c = product.builder(product.layout.lanes)
    i, words = k.local_id(), product.a.shape[-1]
    first = product.mma(k, read(a, i, product.a), read(b, i, product.b), [0] * product.c.shape[-1])
    # RDNA 3 wants the same factors in both halves of the wave.
    factors = [k.shuffle(each, i % 16) if shape.endswith("Rdna3") else each for each in first[:words]]
    high_halves = [each.bitcast(vy.u32) & 0xFFFF0000 for each in factors]
    write(c, i, product.mma(k, high_halves, read(b, i, product.b), first))
    expected = product.c.copy()
    vy.interpret(k, product.a, product.b, expected, grid=1)
    np.testing.assert_array_equal(sums_after(vy.compile(k, chip), product), expected)


@both_ways
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("tiles", "block"), [(1, 32), (2, 96), (4, 128)])
@pytest.mark.parametrize("chip", CHIPS)
def test_load_matrix(chip, tiles, block, transpose, optimize):
    k = vy.KernelBuilder("tiles", block=block, profile="native")
    source, out = k.buffer("source", vy.u16, access="read", align=16), k.buffer("out", vy.u32)
    shared, i = k.shared("shared", vy.u16, 8 * block), k.local_id()
    shared.store(i * 8, source.load(i * 8, 4, type=vy.u32))
    k.barrier()
    # The lanes that name no row may hold any index. The second subgroup takes no part.
    row = k.select(i % 32 < 8 * tiles, (i ^ 21) * 8, vy.u32(1 << 20))
    with k.if_(i // 32 != 1):
        write(out, i, shared.load_matrix(row, tiles, transpose=transpose))

    given, result = np.arange(8 * block, dtype=np.uint16), np.zeros((block // 32, 32, tiles), np.uint32)
    vy.compile(k, chip, optimize=optimize).launch(given, result, grid=1)
    matrices = given.reshape(block, 8)[np.arange(block) ^ 21].reshape(-1, 4, 8, 8)[:, :tiles]
    words = np.ascontiguousarray(matrices.swapaxes(2, 3) if transpose else matrices).view(np.uint32)
    expected = words.reshape(-1, tiles, 32).swapaxes(1, 2)
    expected[1:2] = 0
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("shape", NATIVE_SHAPES)
def test_other_targets_refuse_a_native_shape(shape):
    lanes = LAYOUTS[shape].lanes
    descriptor = Product(shape, "F16").kernel(lanes)
    for target in sorted({*CHIPS, "sm_90"} - {*HOMES[shape]}):
        if lanes == 64 and target not in CDNA:
            error, message = vy.EmitError.InvalidDescriptor, f"{target} has no subgroups of 64 lanes"
        else:
            error, message = vy.EmitError.UnsupportedOp, rf"MatrixMma.*{target} has no.*compile for {HOMES[shape][0]}"
        with pytest.raises(error, match=message):
            vy.compile(descriptor, target)
