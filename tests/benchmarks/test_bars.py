"""The ready kernels' static counts and simulated traffic, which must not grow past the peers'."""

import numpy as np
import pytest

from benchmarks import cases, counts
from tests.ready.references import F16, F32, check, normal
from vyre_py import kernels

TARGETS = ["sm_80", *(pytest.param(name, marks=pytest.mark.sweep) for name in ("gfx942", "gfx1100"))]
#: Triton 3.9's instructions.
ROW_BARS = {
    "sm_80": {"softmax": 219, "layernorm": 174, "gelu": 147},
    "gfx942": {"softmax": 262, "layernorm": 175, "gelu": 229},
    "gfx1100": {"softmax": 307, "layernorm": 193, "gelu": 243},
}


def counted(name, target, **options):
    return counts.count(cases.compiler(name, target, **options)(), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ROW_BARS["sm_80"])
def test_row_kernels_are_no_longer_than_tritons(name, target):
    ours = counted(name, target)
    assert ours.instructions <= ROW_BARS[target][name] and ours.spills == 0


@pytest.mark.sweep
@pytest.mark.parametrize("at_peer_tiles", [True, False], ids=["the peers' tiles", "the rule's"])
@pytest.mark.parametrize(
    ("name", "target", "bar"),
    [("gemm", "sm_80", 2.3), ("attn128", "sm_80", 4.5), ("gemm", "gfx942", 5.4), ("gemm", "gfx1100", 5.7)],
)
def test_hot_loops(name, target, bar, at_peer_tiles):
    ours = counted(name, target, at_peer_tiles=at_peer_tiles)
    assert ours.per_matrix_instruction <= bar and ours.spills == 0


@pytest.mark.sweep
@pytest.mark.parametrize("at_peer_tiles", [True, False], ids=["the peers' tiles", "the rule's"])
@pytest.mark.parametrize("target", ROW_BARS)
@pytest.mark.parametrize("name", ["attn64", "attn128"])
def test_attention_spills_nothing(name, target, at_peer_tiles):
    assert counted(name, target, at_peer_tiles=at_peer_tiles).spills == 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kernel", [kernels.softmax, kernels.layernorm, kernels.gelu], ids=repr)
def test_row_kernels_move_each_sector_once(kernel, target):
    x = normal((2, cases.ROW), F32)
    counters = check(kernel, x, target=target)
    assert (counters.global_load_sectors, counters.global_store_sectors) == (x.nbytes // 32, x.nbytes // 32)
    assert counters.bank_conflicts == 0


def traffic_of_one_workgroup(name, target, length):
    """Its counters, and the bytes of its operands."""
    if name == "gemm":
        kernel, arrays = kernels.matmul, (normal((128, length), F16), normal((length, 128), F16))
    else:
        kernel, arrays = kernels.attention, (normal((1, 1, 128, 128), F16), *normal((2, 1, 1, length, 128), F16))
    counters = check(kernel, *arrays, tiles=cases.peer_tiles(name, target), target=target)
    assert counters.global_store_sectors == np.empty((128, 128), F16).nbytes // 32
    return counters, sum(each.nbytes for each in arrays)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ROW_BARS)
@pytest.mark.parametrize("name", ["gemm", "attn128"])
def test_hot_loops_have_no_conflict_and_no_needless_sector(name, target):
    """On AMD the last trip fetches its own block again, which is a constant."""
    (short, short_bytes), (long, long_bytes) = (traffic_of_one_workgroup(name, target, each) for each in (256, 512))
    assert long.bank_conflicts == short.bank_conflicts == 0
    assert long.global_load_sectors - short.global_load_sectors == (long_bytes - short_bytes) // 32
    assert target != "sm_80" or short.global_load_sectors == short_bytes // 32
