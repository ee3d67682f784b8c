"""What every refusal has in common."""

from contextlib import contextmanager

import pytest

from vyre_py.errors import DescriptorError, VyreError


def assert_has_fix(error):
    assert isinstance(error, VyreError)
    assert error.fix
    assert str(error).endswith(f"Fix: {error.fix}.")


@contextmanager
def refused(match=None, *, where=None, error=DescriptorError):
    with pytest.raises(error, match=match) as caught:
        yield caught
    assert_has_fix(caught.value)
    assert where is None or caught.value.where == where
