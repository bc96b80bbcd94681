import pytest

from tests.support.toolbench import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
