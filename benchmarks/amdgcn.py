"""Three row kernels for two AMD chips, beside clang -O3: static counts, with both run on the simulator."""

import re
import shutil
import subprocess
from functools import partial

import vyre_py as vy
from benchmarks.row_kernels import KERNELS, THREADS, ULP_BUDGET, check

WAVES = {"gfx942": 64, "gfx1100": 32}


def clang_text(clang, source, name, target):
    options = ["-x", "hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", f"--offload-arch={target}", "-O3", "-S"]
    return subprocess.check_output([clang, *options, f"-DK_{name}", source, "-o", "-"], text=True)


def instructions(text):
    """Waits, nops and scheduling hints count too."""
    return re.findall(r"(?m)^\s+([a-z]\w+)", text[: text.index(".amdhsa_kernel")])


def number_after(label, text):
    return int(re.search(rf"{label}:\s+(\d+)", text)[1])


def compare(clang, shared, name, target):
    """Instructions, registers and occupancy: ours, then clang's."""
    kernel = vy.compile(KERNELS[name](WAVES[target]), target, ulp_budget=ULP_BUDGET)
    text = clang_text(clang, shared / "peers/src/simple.cu", name, target)
    check(name, partial(kernel.launch, device="sim"))
    check(name, partial(vy.load(text).launch, block=THREADS, device="sim"))
    ours = len(instructions(kernel.text)), kernel.stats.registers, kernel.stats.occupancy
    return ours, (len(instructions(text)), number_after("vgpr_count", text), number_after("; Occupancy", text))


def find_clang():
    return shutil.which("clang-22")


def report(shared):
    print("AMDGCN beside clang -O3: static counts, not speed. Each pair is vyre_py / clang")
    if not shared.is_dir() or not (clang := find_clang()):
        print("  left out: it needs clang-22, and VYRE_SHARED to point at the peers' kernels")
        return
    print(f"  {'':20}{'instructions':>14}{'registers':>14}{'occupancy':>14}  instructions over clang's")
    for target in WAVES:
        for name in KERNELS:
            ours, theirs = compare(clang, shared, name, target)
            pairs = "".join(f"{f'{mine} / {other}':>14}" for mine, other in zip(ours, theirs, strict=True))
            print(f"  {target:9}{name:11}{pairs}{ours[0] / theirs[0]:7.2f}")
