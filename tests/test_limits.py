"""At each stated limit everything works, and past it there is a refusal. The slow limits are lowered to be met."""

import contextlib
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vyre_py as vy
from examples.saxpy import saxpy
from tests.random_control import program_from_seed
from vyre_py import files
from vyre_py.descriptor import json_shapes
from vyre_py.dsl import recorder
from vyre_py.dsl.python import tracer
from vyre_py.lower.rewrites import run_all


def nested(depth):
    builder = vy.KernelBuilder("nested", block=1)
    data = builder.buffer("data", vy.u32)
    with contextlib.ExitStack() as blocks:
        for level in range(depth):
            blocks.enter_context(builder.loop(data[0]) if level % 8 == 0 else builder.if_(data[1] < 1000 + level))
            data[1] += 1
    return builder.descriptor()


def test_the_deepest_kernel_is_saved_optimised_and_run():
    deepest = pickle.loads(pickle.dumps(vy.KernelDescriptor.from_json(nested(128).to_json())))
    kernels = [vy.compile(deepest, "sm_80"), vy.compile(deepest, "gfx942", optimize=False)]
    for launch in (*(each.launch for each in kernels), lambda data, grid: vy.interpret(run_all(deepest), data, grid=1)):
        launch(data := np.uint32([1, 0]), grid=1)
        assert data[1] == 128
    with pytest.raises(vy.VyreError, match="more than 128 deep"):
        nested(2000)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no endless file")
def test_an_endless_file(monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(vy.DescriptorError, match=r"/dev/zero: the text is larger than 1 MiB"):
        vy.KernelDescriptor.from_file("/dev/zero")
    with pytest.raises(vy.AssemblyError, match="larger than 1 MiB"):
        vy.load(" " * (1 << 21))


@pytest.mark.parametrize("limit", ["MAX_OPS", "_MAX_MARKS"])
def test_json_that_could_not_be_opened_is_not_saved(monkeypatch, limit):
    text = (descriptor := nested(3)).to_json()
    monkeypatch.setattr(json_shapes, limit, 10)
    for convert in (descriptor.to_json, lambda: vy.KernelDescriptor.from_json(text)):
        with pytest.raises(vy.DescriptorError, match="the JSON holds more than"):
            convert()


def test_a_builder_stops_at_the_most_ops(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_OPS", 100)
    with pytest.raises(vy.BuildError, match=r"test_limits.py:\d+: the kernel has more than 100 ops"):
        nested(100)


def unrolled_twice(out: vy.Buffer[vy.u32]):
    for i in vy.unroll(range(20)):
        for j in vy.unroll(range(20)):
            out[i] += j


def unrolled_endlessly(out: vy.Buffer[vy.u32]):
    for i in vy.unroll(range(10**12)):
        out[i] = 0


def comprehended(out: vy.Buffer[vy.u32]):
    out[0] = sum([out[i] for i in range(10**12)])


@pytest.mark.parametrize("function", [unrolled_twice, unrolled_endlessly, comprehended])
def test_unrolling_is_counted_over_the_whole_kernel(monkeypatch, function):
    monkeypatch.setattr(tracer, "MAX_PASSES", 100)
    with pytest.raises(vy.BuildError, match=r"test_limits.py:\d+: the kernel unrolls more than 100 passes"):
        vy.kernel(block=1)(function).descriptor()


def test_constant_loops_that_are_too_long_to_compute_run_in_the_kernel(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_PASSES", 100)

    @vy.kernel(block=1)
    def count(out: vy.Buffer[vy.i32]):
        total = 0
        for _ in range(20):
            for _ in range(20):
                total += 1
        out[0] = total

    count.launch(out := np.zeros(1, np.int32), grid=1)
    assert out[0] == 400


def test_the_interpreter_has_no_more_shared_memory_than_a_chip():
    builder = vy.KernelBuilder("vast", block=1)
    builder.shared("tile", vy.u32, 10**9)[0] = 1
    with pytest.raises(vy.LaunchError, match="4,000,000,000 bytes of shared memory"):
        vy.interpret(builder, grid=1)


def ptx(body="", before=""):
    return f".version 7.0\n.target sm_80\n.address_size 64\n{before}\n.visible .entry k()\n{{\n{body}\nret;\n}}\n"


def calls(depth, each):
    return "".join(f".func f{n}() {{ {f'call f{n - 1};' * each * (n > 0)} ret; }}\n" for n in range(depth))


def amdgcn(old, new):
    text = vy.compile(saxpy(), "gfx942").text
    assert old in text
    return text.replace(old, new, 1)


VAST_TEXTS = {
    "nested more than 100 deep": lambda: ptx("{" * 3000 + "}" * 3000),
    "more than 400 digits": lambda: ptx(f".reg .b32 %r<{'9' * 5000}>;"),
    "variables take more than": lambda: ptx(before=".global .b8 x[1000000000];\n.global .b8 y[1000000000];"),
    "initial values": lambda: ptx(before=".global .b8 x[2][100000000000] = {{1}, {2}};"),
    "bytes of local memory": lambda: ptx(".local .b32 x[1000000]; st.local.b32 [x], 1;"),
    "calls go more than 64 deep": lambda: ptx("call f999;", calls(1000, 1)),
    "is not ASCII": lambda: amdgcn("s_endpgm", "s_nop \u00b2"),
    "more than 64 bits": lambda: amdgcn("s_endpgm", "s_nop 0x" + "f" * 17),
    "left for variables": lambda: amdgcn(".amdgpu_metadata", ".comm x, 2000000000\n.amdgpu_metadata"),
    "nested more than 32 deep": lambda: amdgcn("amdhsa.kernels:", "x:\n" + "- " * 100_000 + "\namdhsa.kernels:"),
    "is above 32": lambda: amdgcn(".end_amdhsa_kernel", ".amdhsa_user_sgpr_count 1024\n.end_amdhsa_kernel"),
}


@pytest.mark.parametrize("problem", VAST_TEXTS)
def test_assembly_past_a_limit(problem):
    text, y = VAST_TEXTS[problem](), np.ones(4, np.float32)
    with pytest.raises(vy.AssemblyError, match=problem):
        vy.load(text).launch(*((np.float32(2), y, y, 4) if "gfx" in text else ()), grid=1, block=256)


@pytest.mark.sweep
def test_calls_that_double_at_each_level():
    with pytest.raises(vy.AssemblyError, match="add more than 200,000 instructions"):
        vy.load(ptx("call f59;", calls(60, 2))).launch(grid=1, block=1)


def test_threads_compile_what_one_would():
    @vy.kernel(block=32)
    def scaled(x: vy.Buffer[vy.f32]):
        for j in vy.unroll(range(4)):
            x[j] = vy.exp(x[vy.global_id()])

    sources = [scaled, *(program_from_seed(seed).descriptor for seed in range(3))]
    rows = np.zeros((4, 100), np.float32)
    jobs = [
        *(
            lambda source=source, target=target: vy.compile(source, target)
            for source in sources
            for target in ("sm_80", "gfx1100")
        ),
        lambda: vy.kernels.softmax.compile(rows, target="gfx942"),
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda job: job().text, [job for job in jobs for _ in range(2)]))
    finally:
        sys.setswitchinterval(interval)
    assert together[::2] == together[1::2] == [job().text for job in jobs]
