"""Wraps a few instructions in a kernel that takes one buffer."""

import numpy as np
import pytest

import vyre_py as vy
from tests.sim.amdgcn.clang import CDNA, lanes_of

_METADATA = """\
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: k
    .symbol: k.kd
    .args:
      - {{.offset: 0, .size: 8, .value_kind: global_buffer, .address_space: global}}
    .kernarg_segment_size: 8
    .kernarg_segment_align: 8
    .group_segment_fixed_size: {group_segment_fixed_size}
    .private_segment_fixed_size: {private_segment_fixed_size}
    .wavefront_size: {lanes}
    .sgpr_count: 32
    .vgpr_count: 64
    .max_flat_workgroup_size: 1024
...
.end_amdgpu_metadata
"""
#: Words in braces that stand for what each generation spells in its own way.
_SPELLINGS = {
    "load": ("global_load_dword", "global_load_b32", "global_load_b32"),
    "store": ("global_store_dword", "global_store_b32", "global_store_b32"),
    "s_load": ("s_load_dword", "s_load_b32", "s_load_b32"),
    "s_load2": ("s_load_dwordx2", "s_load_b64", "s_load_b64"),
    "ds_load": ("ds_read_b32", "ds_load_b32", "ds_load_b32"),
    "ds_store": ("ds_write_b32", "ds_store_b32", "ds_store_b32"),
    "barrier": ("s_barrier", "s_barrier", "s_barrier_signal -1 ; s_barrier_wait -1"),
    "wait": (*["s_waitcnt vmcnt(0) lgkmcnt(0)"] * 2, "s_wait_loadcnt_dscnt 0 ; s_wait_kmcnt 0"),
    "vcc": ("vcc", "vcc_lo", "vcc_lo"),
    "set_exec": ("s_mov_b64 exec,", "s_mov_b32 exec_lo,", "s_mov_b32 exec_lo,"),
}
#: The buffer is in s[4:5], the thread's number in v0 and four times that in v1.
_PROLOGUE = "{s_load2} s[4:5], s[0:1], 0x0 ; v_lshlrev_b32 v1, 2, v0 ; {wait} ; s_nop 4"


def kernel(chip, body, *, data="", features="", **settings):
    """` ; ` parts the instructions of `body`, and `settings` are `.amdhsa_` directives."""
    column = 0 if chip in CDNA else 1 + (chip == "gfx1201")
    code = f"{_PROLOGUE} ; {body} ; s_endpgm".format(**{word: it[column] for word, it in _SPELLINGS.items()})
    defaults = {"next_free_vgpr": 64, "next_free_sgpr": 32, "user_sgpr_kernarg_segment_ptr": 1, "kernarg_size": 8}
    defaults |= {"group_segment_fixed_size": 1024, "private_segment_fixed_size": 0, "float_denorm_mode_32": 3}
    settings = defaults | ({"accum_offset": 48}, {"user_sgpr_count": 15}, {})[column] | settings
    lines = [f'.amdgcn_target "amdgcn-amd-amdhsa--{chip}{features}"', ".text", ".p2align 8", "k:", *code.split(" ; ")]
    lines += [*data.split(" ; "), ".rodata", ".p2align 6", ".amdhsa_kernel k"]
    lines += [*(f".amdhsa_{name} {value}" for name, value in settings.items()), ".end_amdhsa_kernel"]
    return "\n".join(lines) + "\n" + _METADATA.format(lanes=lanes_of(chip), **settings)


def run(chip, body, values=(), *, block=None, max_steps=None, **options):
    """Returns the buffer, which has 256 words and starts with `values`."""
    buffer, words = np.zeros(256, np.uint32), np.ascontiguousarray(values).view(np.uint32).ravel()
    buffer[: len(words)] = words
    vy.load(kernel(chip, body, **options)).launch(buffer, grid=1, block=block or lanes_of(chip), max_steps=max_steps)
    return buffer


def compute(chip, body, values=(), **options):
    """Each lane finds its word of `values` in v2, and gives back v3."""
    code = f"{{load}} v2, v1, s[4:5] ; {{wait}} ; v_mov_b32 v3, 0 ; s_nop 4 ; {body} ; {{wait}} ; s_nop 4"
    stored = f"{code} ; {{set_exec}} -1 ; {{store}} v1, v3, s[4:5]"
    return run(chip, stored, values, **options)[: lanes_of(chip)]


def fault(kind, chip, body, *arguments, **options):
    """The error, which must be of that kind and say where it is and what to do."""
    with pytest.raises(vy.SimulationError) as caught:
        run(chip, body, *arguments, **options)
    assert caught.value.kind == kind, caught.value
    assert str(caught.value).startswith(f"line {caught.value.line} (`")
    assert ". Fix: " in str(caught.value)
    return caught.value
