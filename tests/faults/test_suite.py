"""A short run of the fault suite on each store, and proof that its checker can fail."""

import re

import pytest

from tests.faults.nursery import running_nursery
from tests.faults.run import Plan, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def fork():
    with running_nursery() as fork:
        yield fork


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_no_promise_is_broken(store, tmp_path, fork):
    report = await run(Plan(seed=1, store=store, faults=15, users=4), tmp_path, fork)

    assert report.violations == {}
    assert report.faults.total() >= 15
    assert report.work["effects"] and report.work["tasks"]


async def test_without_the_claim_an_effect_is_caught_running_twice(tmp_path, fork):
    plan = Plan(1, "sqlite", faults=1, users=2, without=("claim",), only_point="charge took effect")
    report = await run(plan, tmp_path, fork)

    assert broken(report, "effects_happen_at_most_once", r"charge \S+ of \S+ ran \d times")


async def test_without_deduplication_an_input_is_caught_arriving_twice(tmp_path, fork):
    plan = Plan(1, "sqlite", faults=0, users=2, patience=20, without=("deduplication",))
    report = await run(plan, tmp_path, fork)

    assert broken(report, "inputs_reach_the_model_once_and_in_order", "more than once")


async def test_without_the_last_inbox_check_an_input_is_caught_being_lost(tmp_path, fork):
    # Recovery would give the stranded input a new run, so that has to go as well.
    without = ("last-inbox-check", "recovery")
    report = await run(Plan(1, "sqlite", 0, users=4, patience=15, without=without), tmp_path, fork)

    assert broken(report, "inputs_reach_the_model_once_and_in_order", "never reached the model")
    assert broken(report, "conversations_settle", "stuck with no run")


def broken(report, promise, pattern):
    return any(re.search(pattern, violation) for violation in report.violations.get(promise, ()))
