"""The one door to the reference material kept outside the repository. `VYRE_SHARED` says where it is."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("VYRE_SHARED", ROOT.parent / "shared"))

needs_shared = pytest.mark.skipif(
    not (SHARED / "corpus").is_dir(), reason="the reference material is absent; point VYRE_SHARED at it"
)
