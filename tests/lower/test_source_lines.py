"""An op's source line survives the passes, to reach the assembly and the simulators' reports."""

import inspect
import re
from dataclasses import replace

import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import assembles

each_target = pytest.mark.parametrize("target", ["sm_80", "gfx942", "gfx1100"])


def gather():
    k = vy.KernelBuilder("gather", block=4, profile="native")
    frame = inspect.currentframe()
    k._recorder.locate = lambda: vy.SourceLine(__file__, frame.f_lineno)
    x, out, i = k.buffer("x", vy.u32), k.buffer("out", vy.u32), k.local_id()
    with k.loop(out[i]) as step:
        each = x[step * 3 + i]
        with k.if_(each > 2):
            out[i] = each ^ 21
    return k.descriptor()


def line_of(code):
    lines, first = inspect.getsourcelines(gather)
    return first + next(number for number, line in enumerate(lines) if code in line)


@each_target
def test_directives_name_each_line_and_change_no_instruction(target):
    plain, text = (vy.compile(gather(), target, line_info=each).text for each in (False, True))
    assert re.sub(r" *\.(loc|file) .*\n", "", text) == plain
    directive = re.findall(r"\.loc 1 (\d+) 0 +\S+ (.*)", text[: text.index("xor")])[-1]
    number = line_of("^ 21")
    assert directive == (str(number), f"test_source_lines.py:{number}: out[i] = each ^ 21")
    assert assembles(text, target)


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"line_info": True}], ids=str)
@each_target
def test_a_simulator_names_the_line_at_fault(target, options):
    arrays, wanted = (np.zeros(16, np.uint32), np.full(4, 9, np.uint32)), f"^{re.escape(__file__)}:{line_of('= x[')}, "
    for launch in (
        vy.compile(gather(), target, **options).launch,
        lambda *each, grid: vy.interpret(gather(), *each, grid=grid),
    ):
        with pytest.raises(vy.SimulationError, match=wanted):
            launch(*arrays, grid=1)


@pytest.mark.parametrize("file", ['a"\n.loc*/;\\', "加法//.py", "", "nul\0.py"])
@each_target
def test_a_file_name_stays_text(target, file):
    descriptor = gather()
    ops = [replace(op, source=vy.SourceLine(file, 2**32 - 1)) for op in descriptor.body.ops]
    descriptor = vy.KernelDescriptor.from_json(replace(descriptor, body=replace(descriptor.body, ops=ops)).to_json())
    kernel = vy.compile(descriptor, target, line_info=True)
    assert kernel.text.isascii()
    assert assembles(kernel.text, target)
    kernel.launch(np.full(16, 4, np.uint32), out := np.ones(4, np.uint32), grid=1)
    assert out.tolist() == [17] * 4
