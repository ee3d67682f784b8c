import pytest
from hypothesis import HealthCheck, settings

from tests.checked_passes import check_every_pass
from vyre_py.runtime.cuda import NoGpu, find_gpu

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

check_every_pass()


@pytest.fixture(autouse=True)
def simulate_by_default(monkeypatch):
    """A test reaches a GPU only by asking for one."""
    monkeypatch.setenv("VYRE_DEVICE", "sim")


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test on the simulator, and again on hardware if there is some."""
    return request.param


def pytest_collection_modifyitems(items):
    if on_hardware := [item for item in items if item.get_closest_marker("gpu")]:
        try:
            find_gpu("sm_80")
        except NoGpu as absent:
            for item in on_hardware:
                item.add_marker(pytest.mark.skip(reason=absent.problem))
