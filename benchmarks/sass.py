"""Counts the SASS that PTX becomes."""

import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from vyre_py.runtime.assembler import assemble

_INSTRUCTION_BYTES = 16
_OPCODE_MASK, _NOP = 0xFFF, 0x918
_EXECUTABLE = 4


def assembler_name():
    if not shutil.which("ptxas"):
        return "nvJitLink (no ptxas)"
    return "ptxas " + re.search(r"release ([\d.]+)", subprocess.check_output(["ptxas", "--version"], text=True))[1]


def cubin_of(text):
    if not shutil.which("ptxas"):
        return assemble(text, "sm_80").binary
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder) / "kernel.ptx", Path(folder) / "kernel.cubin"
        source.write_text(text)
        subprocess.run(["ptxas", "-w", "-arch=sm_80", source, "-o", cubin], check=True)
        return cubin.read_bytes()


def sass_count(text):
    """For sm_80, less the branch to itself and the NOPs that end a kernel."""
    cubin = cubin_of(text)
    table, entry_size, entries = struct.unpack_from("<Q10xHH", cubin, 0x28)
    sections = [struct.unpack_from("<8xQ8xQQ", cubin, table + n * entry_size) for n in range(entries)]
    ((start, size),) = [(start, size) for flags, start, size in sections if flags & _EXECUTABLE]
    opcodes = [cubin[at] | cubin[at + 1] << 8 for at in range(start, start + size, _INSTRUCTION_BYTES)]
    while opcodes[-1] & _OPCODE_MASK == _NOP:
        opcodes.pop()
    return len(opcodes) - 1
