from __future__ import annotations

import array
import concurrent.futures
import dataclasses
import importlib
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest

import vyre_py as vy
from vyre_py.jit import cache, function


@vy.kernel(block=1)
def affine(x: vy.Buffer[vy.f32], A: vy.Const, b: vy.f32 = 0.0, *, REPEATS: vy.Const[int] = 1):
    for _ in range(REPEATS):
        x[0] = x[0] * A + b


def result(kernel, *arguments, start=1.0, **keywords):
    kernel.launch(x := np.float32([start]), *arguments, grid=1, **keywords)
    return x[0]


@pytest.fixture
def compiles(monkeypatch):
    """The target of each compilation."""
    targets = []
    monkeypatch.setattr(
        function, "compile", lambda d, target, **k: targets.append(target) or vy.compile(d, target, **k)
    )
    affine._cache._variants.clear()
    return targets


def test_constants_come_by_position_by_name_by_default_or_fixed():
    assert result(affine, 2) == result(affine, A=2) == result(affine.specialize(A=2)) == 2
    assert result(affine, 2, 1.0, REPEATS=np.int64(2)) == result(affine.specialize(A=2).specialize(REPEATS=2), b=1) == 7
    assert vy.compile(affine.specialize(A=2)).text == affine.specialize(A=2).compile("sm_80").text


def test_it_compiles_once_for_each_target_and_set_of_constants(compiles):
    for _ in range(2):
        for target in (None, "sm_80", vy.ComputeCapability.SM_80, "gfx942"):
            assert result(affine, 2, target=target) == result(affine.specialize(A=2), target=target) == 2
            assert result(affine, 3, b=len(compiles), target=target) > 3
    assert compiles == ["sm_80", "sm_80", "gfx942", "gfx942"]


def test_constants_are_keyed_by_type_and_bits(compiles):
    constants = [1, 1.0, True, 0.0, -0.0, np.float32(1), vy.f16(1), vy.f32(1), float("nan")]
    for each in (*constants, *constants, float("nan")):
        got = result(affine, each, -0.0)
        assert got.tobytes() == np.float32(float(each)).tobytes() or (np.isnan(got) and np.isnan(float(each)))
    assert len(compiles) == len(constants)


def test_the_cache_forgets_what_was_used_longest_ago(compiles, monkeypatch):
    monkeypatch.setattr(cache, "MOST_VARIANTS", 2)
    counts = [result(affine, factor) and len(compiles) for factor in (1, 2, 1, 3, 1, 2)]
    assert counts == [1, 2, 2, 3, 3, 4]


def test_threads_share_one_compilation(compiles):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: result(affine, n % 2 + 2), range(8))) == [2, 3] * 4
    assert len(compiles) == 2


@dataclasses.dataclass
class Settings:
    factor: int = 2
    offset = 0

    def applied(self, x):
        return x * self.factor + self.offset


def test_whatever_the_kernel_read_may_change(monkeypatch):
    settings, table, weights, module, cell = Settings(), {"rows": [[1]]}, np.ones(2), types.ModuleType("module"), 1
    module.bias = 0

    def helper(x, extra=0):
        return x + extra

    def run_by_python():
        yield cell

    @vy.kernel(block=1)
    def kernel(x: vy.Buffer[vy.f32], given: vy.Const):
        x[0] = helper(settings.applied(x[0])) + table["rows"][0][0] + weights.sum() + module.bias + given[0]
        x[0] += sum(run_by_python())

    def rebind():
        nonlocal cell
        cell += 1

    given = [0]
    changes = [
        lambda: setattr(settings, "factor", 3),
        lambda: monkeypatch.setattr(Settings, "offset", 1),
        lambda: monkeypatch.setattr(Settings, "applied", lambda self, x: x * 5),
        lambda: table["rows"][0].insert(0, 2),
        lambda: weights.put(1, 2),
        lambda: setattr(module, "bias", 1),
        lambda: setattr(helper, "__defaults__", (1,)),
        lambda: setattr(helper, "__code__", (lambda x, extra: x + extra + 1).__code__),
        lambda: given.insert(0, 1),
        rebind,
    ]
    for expected, change in enumerate(changes, start=6):
        assert result(kernel, given) == expected
        change()
    assert result(kernel, given) == 16


def test_an_array_whose_shape_is_read_may_be_written(compiles):
    data, factors = np.ones(4, np.float32), array.array("i", [2])

    @vy.kernel(block=1)
    def kernel(x: vy.Buffer[vy.f32]):
        x[0] *= data.shape[0] * factors[0]

    for factor in (2, 2, 3):
        factors[0] = factor
        kernel.launch(data, grid=1)
    assert (data[0], len(compiles)) == (8 * 8 * 12, 2)


def test_a_file_that_is_edited_after_loading_gives_the_loaded_kernel(tmp_path, monkeypatch):
    text = "import vyre_py as vy\n@vy.kernel(block=1)\ndef k(x: vy.Buffer[vy.f32]):\n    x[0] = {}\n"
    (path := tmp_path / "edited.py").write_text(text.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "edited", raising=False)
    module = importlib.import_module("edited")
    path.write_text(text.format(22))
    assert result(module.k) == 1
    assert result(importlib.reload(module).k) == 22


def test_a_kernel_on_the_command_line_compiles_and_loads_no_numpy():
    text = "import sys, vyre_py as vy\n@vy.kernel(block=1)\ndef k(x: vy.Buffer[vy.f32]):\n    x[0] = 1\n"
    done = subprocess.run(
        [sys.executable, "-c", text + "vy.compile(k); print('numpy' in sys.modules)"], capture_output=True
    )
    assert done.stdout == b"False\n", done.stderr


def test_annotations_kept_as_text_see_the_variables_around_them():
    def make(element):
        def inner():
            @vy.kernel(block=1)
            def kernel(x: vy.Buffer[element]):
                x[0] += 1

            return kernel

        return inner()

    assert make(vy.i16).descriptor().bindings.slots[0].element_type is vy.DataType.I16


def test_a_buffer_that_is_only_read_may_be_read_only():
    @vy.kernel(block=1)
    def kernel(out: vy.Buffer[vy.f32], x: vy.Buffer[vy.f32], counts: vy.Buffer[vy.u32]):
        out.view(vy.u32)[0] = x[0].bitcast(vy.u32) + vy.atomic_add(counts, 0, 1)

    assert result(kernel, np.frombuffer(np.float32(4).tobytes(), np.float32), np.zeros(1, np.uint32)) == 4
    assert [each.is_writable for each in kernel.descriptor().bindings.slots] == [True, False, True]


def test_the_simulated_target_suits_the_kernel():
    @vy.kernel(block=64, subgroup_size=64)
    def wide(x: vy.Buffer[vy.f32]):
        if (total := vy.subgroup_sum(vy.f32(1))) and not vy.local_id():
            x[0] = total

    assert (result(wide), wide.compile().target, affine.specialize(A=1).compile().target) == (64, "gfx942", "sm_80")


def test_pickles_and_json():
    fixed = affine.specialize(A=vy.f32(3))
    assert pickle.loads(pickle.dumps(affine)) is affine
    assert result(pickle.loads(pickle.dumps(fixed))) == 3
    assert result(pickle.loads(pickle.dumps(fixed.compile("gfx1100"))), 1.0) == 4
    assert vy.KernelDescriptor.from_json(fixed.descriptor().to_json()) == fixed.descriptor()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: affine.descriptor(), vy.BuildError, r"affine.specialize\(A=...\)"),
        (lambda: affine.specialize(repeats=1), vy.BuildError, "did you mean 'REPEATS'"),
        (lambda: affine.specialize(REPEATS=1.5), vy.BuildError, "declared int, and was given a float"),
        (lambda: result(affine), vy.LaunchError, "missing a required argument: 'A'"),
        (lambda: result(affine, 1, block=2), vy.LaunchError, "takes no `block`"),
        (lambda: result(affine, 1, target="sm_81"), vy.TargetError, "not a target"),
        (lambda: result(affine, 1, device="gpu"), vy.LaunchError, "not a device"),
        (lambda: affine(1, 2), vy.BuildError, "affine.launch"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize(
    ("keyword", "fix"), [("gird", "did you mean 'grid'"), ("block", "`@vy.kernel`"), ("optimize", "`compile`")]
)
def test_a_keyword_that_a_launch_does_not_take(keyword, fix):
    @vy.kernel(block=1)
    def nothing():
        pass

    with pytest.raises(vy.LaunchError, match=f"takes no `{keyword}`. Fix: .*{fix}"):
        nothing.launch(**{keyword: 1})
