"""Our additions to the fixtures that perdure's own pytest plugin provides."""

import pytest

pytest_plugins = ["pytester"]


def pytest_generate_tests(metafunc):
    if "both_run_lengths" in metafunc.fixturenames:
        metafunc.parametrize("run_iterations", [None, 1], ids=["one-run", "run-per-iteration"])


@pytest.fixture
def both_run_lengths(run_iterations):
    """Use this to run a test twice, the second time with continue-as-new at every iteration."""


@pytest.fixture
def run_iterations():
    return None


@pytest.fixture
def perdure_options(run_iterations):
    return {"run_iterations": run_iterations}
