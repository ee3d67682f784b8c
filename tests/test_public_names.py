import ast
import pickle
from pathlib import Path

import pytest

import vyre_py as vy
from tests.public_surface import surface


def test_the_public_names_are_the_pinned_ones():
    """A released line never leaves the file, and changes only by gaining an optional parameter."""
    assert surface() == Path(__file__).with_name("public_names.txt").read_text().splitlines()


def test_the_stub_declares_exactly_the_lazy_names():
    stub = ast.parse(Path(vy.__file__).with_suffix(".pyi").read_text())
    declared = {alias.name for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert declared == set(vy.__all__)
    assert all(getattr(vy, name) is not None for name in vy.__all__)


@pytest.mark.parametrize(
    "error",
    [
        vy.EmitError.InvalidBinding("it is missing", slot=3, fix="declare it", where="here"),
        vy.TrapError("tag", 1, 2),
        vy.SimulationError("a race", kind="race", fix="wait", place="line 1", workgroup=(0, 0, 0), thread=(1, 0, 0)),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
