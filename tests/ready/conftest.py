import pytest

from .references import MAIN_TARGETS


@pytest.fixture(params=[*MAIN_TARGETS, pytest.param(None, marks=pytest.mark.gpu)])
def target(request):
    """None is the GPU at hand."""
    return request.param


@pytest.fixture(
    params=[
        "sm_80",
        *(pytest.param(name, marks=pytest.mark.sweep) for name in MAIN_TARGETS[1:]),
        pytest.param(None, marks=pytest.mark.gpu),
    ]
)
def one_target(request):
    """As `target`, but AMD's are left to the sweep."""
    return request.param
