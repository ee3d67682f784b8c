from pathlib import Path
from typing import NamedTuple

import pytest

from tests.runtime import kernels
from vyre_py.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory, which holds add.json and saxpy.json."""
    monkeypatch.chdir(tmp_path)
    for make in (kernels.add, kernels.saxpy):
        Path(f"{make.__name__}.json").write_text(make().descriptor().to_json())
    return tmp_path


@pytest.fixture
def vyre(capsys):
    """Runs the command in this process."""

    def run(*words):
        try:
            status = main(words)
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def refusal(vyre, folder):
    """Runs a command that must fail with a fix and change no file, and gives its message."""

    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    def run(*words):
        before = snapshot()
        status, out, err = vyre(*words)
        assert (status, out) == (1, "")
        assert err.startswith("vyre: ")
        assert "Fix: " in err
        assert snapshot() == before
        return err

    return run
