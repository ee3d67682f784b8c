"""clang's AMDGCN for the tests."""

import shutil
import subprocess
from functools import cache

import pytest

CDNA = ("gfx90a", "gfx942", "gfx950")
CHIPS = (*CDNA, "gfx1100", "gfx1201")


@cache
def compile_hip(path, chip, *options):
    if not shutil.which("clang-22"):
        pytest.skip("clang-22 is not on the PATH")
    device_only = ["-x", "hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", f"--offload-arch={chip}"]
    command = ["clang-22", *device_only, "-O3", *options, "-S", "-o", "-", str(path)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
