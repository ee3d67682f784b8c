"""clang's AMDGCN for the tests."""

import importlib.util
import shutil
import subprocess
import sys
from functools import cache

import pytest

CDNA = ("gfx90a", "gfx942", "gfx950")
CHIPS = (*CDNA, "gfx1100", "gfx1201")


def lanes_of(chip):
    return 64 if chip in CDNA else 32


def _clang():
    if shutil.which("clang-22"):
        return ["clang-22"]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "clang"]
    pytest.skip("neither clang-22 nor the ziglang package is installed")


@cache
def compile_source(source, chip, *options):
    """HIP that needs no headers."""
    device_only = ["-x", "hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", f"--offload-arch={chip}"]
    command = [*_clang(), *device_only, "-O3", *options, "-S", "-o", "-", "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def compile_hip(path, chip, *options):
    return compile_source(path.read_text(), chip, *options)
