"""The builder's GEMM beside the same kernel from nvcc and from Triton: static counts, all through one assembler."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import vyre_py as vy
from examples.gemm import gemm
from vyre_py.runtime.assembler import assemble
from vyre_py.runtime.nvrtc import compile_cuda


def sass_statistics(text, shared):
    """What the reference material's `code_stats.py` counts in the cubin that nvJitLink makes."""
    import nvidia

    wheels = [str(folder) for root in nvidia.__path__ for folder in Path(root).glob("*/bin")]
    environment = {**os.environ, "PATH": os.pathsep.join([*wheels, os.environ["PATH"]])}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.ptx"
        path.write_text(text)
        path.with_suffix(".cubin").write_bytes(assemble(text, "sm_80").binary)
        return json.loads(
            subprocess.check_output([sys.executable, shared / "tools/code_stats.py", path], env=environment)
        )


def cuda_twin(shared):
    """Its compiler's name, and its PTX."""
    source = shared / "peers/src/tensor.cu"
    if not shutil.which("nvcc"):
        return "NVRTC (no nvcc)", compile_cuda(source.read_text(), options=["-DK_gemm"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gemm.ptx"
        subprocess.run(["nvcc", "-O3", "-w", "-arch=sm_80", "-DK_gemm", "-ptx", source, "-o", path], check=True)
        return "nvcc", path.read_text()


def report(shared):
    print("f16 GEMM, 128x128x32 tiles, sm_80: static counts of SASS, not speed")
    if not shared.is_dir():
        print("  left out: the peers' kernels are absent; point VYRE_SHARED at them")
        return
    twin, twin_text = cuda_twin(shared)
    texts = {
        "vyre_py": vy.compile(gemm()).text,
        twin: twin_text,
        "Triton (saved PTX)": (shared / "peers/triton/gemm.sm_80.ptx").read_text(),
    }
    figures = {name: sass_statistics(text, shared) for name, text in texts.items()}
    print(f"  {'':20}instructions  registers  spills  hot loop  per MMA  over {twin}")
    for name, each in figures.items():
        ratio = each["loop"] / figures[twin]["loop"]
        counts = f"{each['total']:12}{each['regs']:11}{each['spill']:8}{each['loop']:10}"
        print(f"  {name:20}{counts}{each['ratio']:9.2f}{ratio:7.2f}")
