"""How long it takes from a descriptor to optimised text, verifying included, and how that grows with the kernel."""

import contextlib
import statistics
import time
import tracemalloc

import vyre_py as vy
from tests.corpus import descriptor_of, names, read_case

TARGETS = ("sm_80", "gfx942")


def seconds(descriptor, target, repeats=3):
    """The least processor time of a few tries."""

    def once():
        start = time.process_time()
        vy.compile(descriptor, target)
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def slowdown(small, large, target):
    """Taken in turns and for equally long, so that a machine whose speed drifts affects both alike."""
    return statistics.median(
        seconds(large, target, 1) / statistics.mean(seconds(small, target, 1) for _ in range(10)) for _ in range(5)
    )


def peak_bytes(descriptor, target):
    tracemalloc.start()
    vy.compile(descriptor, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _kernel(write):
    def build(size):
        k = vy.KernelBuilder(write.__name__, block=64)
        source, out, i = k.buffer("source", vy.u32, access="read"), k.buffer("out", vy.u32), k.global_id()
        total = k.var(source[i])

        def work(n):
            mixed = (total.value ^ total.value >> n % 13 + 1) * (2 * n + 3) + source[i + n]
            out[mixed % 1000] = mixed
            total.value = mixed

        write(k, size, total, work)
        out[i] = total.value
        return k.descriptor()

    return build


@_kernel
def flat(k, size, total, work):
    for n in range(size * 5):
        work(n)


@_kernel
def branchy(k, size, total, work):
    for n in range(size):
        with k.if_(total.value % 64 < n % 50 + 5):
            work(n)
            with k.loop(total.value & 7):
                work(n + 1)
        with k.else_():
            work(n + 2)
            work(n + 3)


@_kernel
def nested(k, size, total, work):
    with contextlib.ExitStack() as levels:
        for n in range(size):
            levels.enter_context(k.loop(total.value & 3) if n % 3 == 0 else k.if_(total.value != n))
            for step in range(4):
                work(4 * n + step)


def report(shared):
    print("Compile time, from verifying to optimised text, in microseconds for each of the descriptor's ops")
    print(f"  {'':44}{'ops':>7}" + "".join(f"{target:>22}" for target in TARGETS))
    if shared.is_dir():
        catalog = [descriptor_of(read_case(name)) for name in names("catalog")]
        medians = [statistics.median(seconds(each, t) / each.total_ops() for each in catalog) for t in TARGETS]
        ops = statistics.median(each.total_ops() for each in catalog)
        print(f"  {'the catalog, median':44}{ops:7}" + "".join(f"{1e6 * each:22.0f}" for each in medians))
        for name in names("large"):
            ops = (descriptor := descriptor_of(read_case(name))).total_ops()
            times = [seconds(descriptor, target) for target in TARGETS]
            cells = (f"{1e6 * each / ops:.0f} ({each:.2f} s)" for each in times)
            print(f"  {name.rpartition('__')[2]:44}{ops:7}" + "".join(f"{cell:>22}" for cell in cells))
    print("  At ten times the size, time and peak memory for each op, over those of the small kernel")
    for label, build in {"flat": flat, "branchy": branchy, "nested, 12 and 120 deep": nested}.items():
        small, large = build(12), build(120)
        growth = large.total_ops() / small.total_ops()
        ratios = [(slowdown(small, large, t), peak_bytes(large, t) / peak_bytes(small, t)) for t in TARGETS]
        cells = (f"{slower / growth:.2f}, {larger / growth:.2f}" for slower, larger in ratios)
        print(f"  {label:44}{large.total_ops():7}" + "".join(f"{cell:>22}" for cell in cells))
