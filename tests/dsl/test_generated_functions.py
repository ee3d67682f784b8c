import numpy as np
import pytest

import vyre_py as vy

from .generated_functions import case
from .tables import TARGETS

SEEDS = [*range(9), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(9, 240))]


@pytest.mark.parametrize("seed", SEEDS)
def test_they_give_what_cpython_gives_with_wrapping_integers(seed):
    text, kernel, given, expected = case(seed)
    interpreted, compiled = np.zeros((2, len(expected)), expected.dtype)
    vy.interpret(kernel, given, interpreted, grid=1)
    # Seeds take the six types in turn, so this pairs each type with each target.
    kernel.launch(given, compiled, grid=1, target=TARGETS[(seed + seed // 6) % 3])
    assert interpreted.tolist() == compiled.tolist() == expected.tolist(), text
