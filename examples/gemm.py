"""A tensor-core GEMM written with the builder: C[m, n] = A[m, k] @ B[k, n], row-major f16 with f32 sums.

A workgroup of four warps computes a 128 x 128 tile of C, each warp a 64 x 64 quarter. Slices of A and B, 32 deep,
stream through a ring in shared memory, so that later slices are in flight while one is multiplied.
m and n are multiples of 128, and k of 32.
"""

from pathlib import Path

import numpy as np

import vyre_py as vy

TILE, DEPTH, THREADS = 128, 32, 128
WARP_TILE = TILE // 2
CHUNK = 8  # elements in 16 bytes: what one copy moves, and one row of an 8 x 8 matrix
SLICE = TILE * DEPTH  # elements of A, or of B, in one stage of the ring


def swizzled(row, chunk, width):
    """Where a chunk of a slice `width` elements wide lies.

    `ldmatrix` reads one chunk from each of eight rows. Permuting each row's chunks puts those in different banks.
    """
    rows_per_bank_cycle = max(64 // width, 1)
    return row * width + (chunk ^ row // rows_per_bank_cycle % min(width // CHUNK, 8)) * CHUNK


def gemm(stages=3):
    kernel = vy.KernelBuilder("gemm", block=THREADS, profile="native")
    a = kernel.buffer("a", vy.f16, access="read", align=16, noalias=True)
    b = kernel.buffer("b", vy.f16, access="read", align=16, noalias=True)
    c = kernel.buffer("c", vy.f16, access="write", align=4, noalias=True)
    n, k = kernel.scalar("n", vy.u32), kernel.scalar("k", vy.u32)
    a_ring = kernel.shared("a_ring", vy.f16, stages * SLICE)
    b_ring = kernel.shared("b_ring", vy.f16, stages * SLICE)

    thread = kernel.local_id()
    lane, warp_row, warp_column = thread % 32, thread // 64 * WARP_TILE, thread // 32 % 2 * WARP_TILE
    tile_row, tile_column = kernel.workgroup_id(0) * TILE, kernel.workgroup_id(1) * TILE
    slices = k // DEPTH

    def copier(ring, matrix, width, first_row, first_column, pitch, advance):
        """Gives `copy(stage)`, which starts this thread's share of the matrix's next slice."""
        per_row = width // CHUNK
        row, chunk, rows_at_once = thread // per_row, thread % per_row, THREADS // per_row
        place = swizzled(row, chunk, width)
        source = kernel.var(vy.u64(first_row + row) * vy.u64(pitch) + vy.u64(first_column + chunk * CHUNK))

        def copy(stage):
            for step in range(SLICE // CHUNK // THREADS):
                rows = step * rows_at_once
                kernel.copy_async(ring, stage + place + rows * width, matrix, source.value + rows * vy.u64(pitch))
            source.value += advance

        return copy

    copy_a = copier(a_ring, a, DEPTH, tile_row, 0, pitch=k, advance=DEPTH)
    copy_b = copier(b_ring, b, TILE, 0, tile_column, pitch=n, advance=DEPTH * vy.u64(n))

    def fetch(number, stage):
        with kernel.if_(number < slices):
            copy_a(stage)
            copy_b(stage)
        kernel.commit_copies()  # even an empty group, so that counting groups counts slices

    with kernel.region("fill the ring"):
        for number in range(stages - 1):
            fetch(number, number * SLICE)

    sums = [[[kernel.var(vy.f32(0)) for _ in range(4)] for _ in range(8)] for _ in range(4)]
    reading, writing = kernel.var(vy.u32(0)), kernel.var(vy.u32((stages - 1) * SLICE))
    # Lanes 0 to 15 name the rows of a 16 x 16 block's left half, and lanes 16 to 31 those of its right half.
    row, half = lane % 16, lane // 16
    a_places = [swizzled(warp_row + row, 2 * step + half, DEPTH) for step in range(2)]
    b_places = [swizzled(row, warp_column // CHUNK + 2 * j + half, TILE) for j in range(4)]

    with kernel.loop(slices) as number:
        stage = reading.value
        with kernel.region("wait for this slice, and reuse the stage of the one before"):
            kernel.wait_copies(stages - 2)
            kernel.barrier()
            fetch(number + (stages - 1), writing.value)
        for step in range(2):
            with kernel.region(f"multiply depths {16 * step} to {16 * step + 15}"):
                a_blocks = [a_ring.load_matrix(stage + a_places[step] + i * 16 * DEPTH) for i in range(4)]
                b_blocks = [b_ring.load_matrix(stage + place + step * 16 * TILE, transpose=True) for place in b_places]
                for i, j in np.ndindex(4, 8):
                    totals = kernel.mma(a_blocks[i], b_blocks[j // 2][j % 2 * 2 :][:2], [s.value for s in sums[i][j]])
                    for variable, total in zip(sums[i][j], totals, strict=True):
                        variable.value = total
        writing.value = stage
        reading.value = kernel.select(stage == (stages - 1) * SLICE, 0, stage + SLICE)

    with kernel.region("round and store"):
        corner = vy.u64(tile_row + warp_row + lane // 4) * vy.u64(n) + vy.u64(tile_column + warp_column + lane % 4 * 2)
        for i, lower, j in np.ndindex(4, 2, 8):
            pair = [vy.f16(variable.value) for variable in sums[i][j][2 * lower :][:2]]
            c.store(corner + (16 * i + 8 * lower) * vy.u64(n) + 8 * j, pair)
    return kernel.descriptor()


def main(size=256):
    kernel = vy.compile(gemm(), target="sm_80")
    path = Path("build/gemm.sm_80.ptx")
    path.parent.mkdir(exist_ok=True)
    path.write_text(kernel.text)
    print(f"wrote {path}: {kernel.stats.instructions} instructions")

    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
    c = np.empty((size, size), np.float16)
    result = kernel.launch(a, b, c, size, size, grid=(size // TILE, size // TILE))
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64), rtol=1e-3, atol=1e-3)
    device = {"sim": "the PTX simulator, on the CPU", "cuda": "an NVIDIA GPU"}[result.device]
    print(f"{size} x {size} x {size} matches NumPy; it ran on device {result.device!r}: {device}")


if __name__ == "__main__":
    main()
