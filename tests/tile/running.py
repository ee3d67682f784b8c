"""Runs a tile program every way that it can be run without a GPU."""

import numpy as np


def outputs(run, arguments):
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    run(*copies)
    return copies[-1]


def check(program, *arguments, expected, targets=("sm_80",), tolerance=1e-5):
    """The last argument is the result. It returns the counters of the last target."""
    results = []
    launches = (
        lambda *given, target=target: results.append(program.launch(*given, target=target)) for target in targets
    )
    for run in (program.evaluate, *launches):
        got, scale = outputs(run, arguments), np.abs(np.nan_to_num(np.asarray(expected, float))).max(initial=0)
        np.testing.assert_allclose(got.astype(float), expected, rtol=tolerance, atol=tolerance * scale)
    return results[-1].counters if results else None
