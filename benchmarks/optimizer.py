"""The catalog on sm_80 beside the Rust optimiser's results: static counts of SASS, and simulated instructions."""

import re
import statistics
from concurrent.futures import ThreadPoolExecutor

import vyre_py as vy
from benchmarks.sass import assembler_name, sass_count
from tests.corpus import descriptor_of, host_bindings, names, read_case, rust_results

NOTABLE = 1.1
SETTINGS = {
    "-O0": {"optimize": False},
    "without our unrolling": {"without": ["unroll", "unroll_partly"]},
    "optimised": {},
}


def executed(kernel, descriptor, case):
    """PTX instructions issued, over all of the case's runs."""
    total = 0
    for run in case["runs"]:
        buffers = [bytearray.fromhex(run["buffers"][str(binding.slot)]) for binding in host_bindings(descriptor)]
        result = kernel.launch(*buffers, grid=tuple(run["grid"]), element_count=run["element_count"], device="sim")
        total += result.counters.instructions
    return total


def report(shared):
    print(f"The catalog on sm_80, through {assembler_name()}")
    if not shared.is_dir():
        print("  left out: the corpus is absent; point VYRE_SHARED at it")
        return
    rust = {name: row["opt_sass_instrs"] for name, row in rust_results().items()}
    rust = {name: int(rust[name]) for name in names("catalog") if rust[name].isdigit()}
    texts, steps = {label: [] for label in SETTINGS}, {label: [] for label in SETTINGS}
    for name in rust:
        descriptor = descriptor_of(case := read_case(name))
        for label, options in SETTINGS.items():
            kernel = vy.compile(descriptor, **options)
            texts[label].append(kernel.text)
            steps[label].append(executed(kernel, descriptor, case))
    texts["and ptxas free to unroll too"] = [re.sub(r".*\.pragma.*\n", "", text) for text in texts["optimised"]]

    print(f"  {len(rust)} kernels; Rust's optimised SASS has {sum(rust.values()):,} instructions")
    print(f"  {'':30}{'SASS':>8}  mean over Rust's{'executed':>12}  mean over -O0")
    counts = {}
    for label in texts:
        with ThreadPoolExecutor() as pool:
            counts[label] = dict(zip(rust, pool.map(sass_count, texts[label]), strict=True))
        line = f"  {label:30}{sum(counts[label].values()):8,}{mean_ratio(counts[label].values(), rust.values()):18.3f}"
        if label in steps:
            line += f"{sum(steps[label]):12,}{mean_ratio(steps[label], steps['-O0']):15.3f}"
        print(line)
    print(f"  over {NOTABLE} times Rust's:")
    for name, ours in sorted(counts["optimised"].items(), key=lambda item: rust[item[0]] / item[1]):
        if ours > NOTABLE * rust[name]:
            print(f"    {name.removeprefix('catalog/'):60}{ours:5} /{rust[name]:5}{ours / rust[name]:6.2f}")


def mean_ratio(ours, theirs):
    return statistics.geometric_mean(a / b for a, b in zip(ours, theirs, strict=True))
