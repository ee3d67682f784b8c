"""Files as editors, shells and other tools save them."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import vyre_py as vy

SAVINGS = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell's redirect": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
}
each_saving = pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)


def rewritten(hook=dict):
    return json.dumps(json.loads(Path("add.json").read_text(), object_pairs_hook=hook), indent=2)


@each_saving
def test_a_descriptor_from_a_file_or_standard_input(vyre, monkeypatch, save):
    Path("saved.json").write_bytes(data := save(rewritten()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert vyre("emit", "saved.json") == vyre("emit", "-") == (0, vyre("emit", "add.json").out, "")


@pytest.mark.parametrize(
    "hook",
    [lambda pairs: dict(pairs[::-1]), lambda pairs: {key: value for key, value in pairs if value not in ([], None)}],
    ids=["keys reversed", "empty lists and nulls left out"],
)
def test_a_descriptor_in_another_shape(hook):
    assert rewritten(hook) != rewritten()
    assert vy.KernelDescriptor.from_json(rewritten(hook)) == vy.KernelDescriptor.from_file("add.json")


@each_saving
@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_assembly(vyre, save, target):
    y = np.ones(4, np.float32)
    vy.load(save(vyre("emit", "saxpy.json", "-t", target).out)).launch(np.float32(2), y.copy(), y, 4, grid=1)
    assert y.tolist() == [3] * 4


@pytest.mark.parametrize(
    ("spelling", "target"),
    [
        *((each, "sm_80") for each in ("sm80", "SM_80", "8.0")),
        ("12.0", "sm_120"),
        *((each, "gfx942") for each in ("GFX942", "gfx942:xnack-", "gfx942:sramecc+:xnack-")),
    ],
)
def test_a_targets_spellings(vyre, spelling, target):
    assert vyre("emit", "add.json", "-t", spelling) == vyre("emit", "add.json", "-t", target)
    assert vy.compile(vy.KernelDescriptor.from_file("add.json"), spelling).target == target


@pytest.mark.parametrize("spelling", ["gfx942:xnack", "gfx942:wave32+", "sm_80:xnack-"])
def test_an_unknown_feature_is_not_ignored(spelling):
    with pytest.raises(vy.TargetError, match="is not a target"):
        vy.compile(vy.KernelDescriptor.from_file("add.json"), spelling)
