"""Printing from a kernel."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy
from tests.control.everywhere import LAUNCHERS, everywhere
from tests.descriptor.writer import Writer
from tests.kernels import DTYPES, assembles
from tests.sim.interpreter.launch import faults, words
from vyre_py.dsl.dtypes import f8e4m3fn

SAMPLES = [
    *(np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in ("i1", "u2", "i4", "u4", "i8", "u8")),
    *(np.array([0.1, special], t) for t, special in (("f2", -np.inf), ("f4", np.nan), ("f8", -0.0))),
    np.array([1.5, -0.25], ml_dtypes.bfloat16),
    np.array([3.5, -0.125], ml_dtypes.float8_e4m3fn),
]


@everywhere
def test_every_type(launch, capsys):
    k = vy.KernelBuilder("types", block=2, profile="native")
    i = k.local_id()
    k.print(
        i == 1,
        *(part for a in SAMPLES for part in (" ", k.buffer(a.dtype.name, DTYPES.get(a.dtype, f8e4m3fn))[i])),
        " ",
        7,
    )
    launch(k.descriptor(), *SAMPLES, grid=1)
    wanted = [" ".join([str(i == 1), *(str(array[i]) for array in SAMPLES), "7"]) for i in range(2)]
    assert capsys.readouterr().out.splitlines() == wanted


@everywhere
def test_lines_come_by_workgroup_then_invocation_then_time(launch, capsys):
    k = vy.KernelBuilder("order", block=(35, 2), profile="native")
    x, y = k.local_id(0), k.local_id(1)
    with k.loop(x % 3) as n:
        k.print(k.workgroup_id(1), k.workgroup_id(0), " ", y, " ", x, " ", n)
    k.print("done")
    launch(k.descriptor(), grid=(2, 2))
    places = [(group, y, x) for group in ("00", "01", "10", "11") for y in range(2) for x in range(35)]
    wanted = [line for group, y, x in places for line in (*(f"{group} {y} {x} {n}" for n in range(x % 3)), "done")]
    assert capsys.readouterr().out.splitlines() == wanted


@pytest.mark.parametrize("target", ["sm_80", "gfx942", "gfx1100"])
def test_text_stays_text(target, capsys):
    text = "größe %s {} */\n\tret; s_endpgm \\"
    k = vy.KernelBuilder("vyre_print", block=1, profile="native")
    k.print(text, k.local_id(), text)
    kernel = pickle.loads(pickle.dumps(vy.compile(vy.KernelDescriptor.from_json(k.descriptor().to_json()), target)))
    assert kernel.text.isascii() and assembles(kernel.text, target)
    assert kernel.abi["print"]["formats"] == [{"texts": [text, text], "types": ["u32"]}]
    kernel.launch(grid=1)
    kernel.launch(grid=0)
    assert capsys.readouterr().out == f"{text}0{text}\n"


@pytest.mark.parametrize("name", ["interpreter", "sm_80", "gfx942"])
def test_a_full_log_says_what_it_dropped(name, capsys):
    k = vy.KernelBuilder("flood", block=1024, profile="native")
    k.print(k.workgroup_id())
    with k.if_(k.workgroup_id() == 9):
        k.print(*[vy.u64(0)] * 30)  # every record is as long as the longest
    LAUNCHERS[name](k.descriptor(), grid=4)
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(lines) == 4032 and set(lines) <= set("0123")
    assert last == "[64 more lines were dropped: this kernel's print log holds 4,032]"


@everywhere
def test_lines_are_shown_before_a_trap_or_a_fault(launch, capsys):
    k = vy.KernelBuilder("failing", block=1, profile="native")
    out, at = k.buffer("out", vy.u32), k.scalar("at", vy.u32)
    k.print("at ", at)
    out[at] = 1
    k.trap("stop")
    with pytest.raises(vy.TrapError):
        launch(k.descriptor(), words(1), 0, grid=1)
    with faults("out-of-bounds"):
        launch(k.descriptor(), words(1), 5, grid=1)
    assert capsys.readouterr().out == "at 0\nat 5\n"


@pytest.mark.parametrize(("texts", "element"), [((), None), (("", ""), "Vec2U32"), (("", ""), "F8E5M2")])
def test_prints_that_verify_refuses(texts, element):
    w = Writer()
    values = [w.to(element, w.u32(1), "Cast" if element == "Vec2U32" else "Convert")] if element else []
    w.do(vy.KernelOpKind.Print(texts), *values)
    assert [(error.kind, error.op_index) for error in vy.verify(w.descriptor())] == [
        (vy.VerifyErrorKind.TypeMismatch, 2 * len(values))
    ]


def test_only_text_and_values_print():
    k = vy.KernelBuilder("bad", block=1)
    with pytest.raises(vy.BuildError, match=r"test_print.py:\d+.*Buffer"):
        k.print(k.buffer("x", vy.u32))
