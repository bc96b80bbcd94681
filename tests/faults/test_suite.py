"""A short run of the fault suite on each store, and proof that its checker can fail."""

import asyncio
import re
from copy import deepcopy

import pytest

from tests.faults.checker import PROMISES
from tests.faults.nursery import running_nursery
from tests.faults.run import Plan, run
from tests.faults.tampering import TAMPERINGS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def fork():
    with running_nursery() as fork:
        yield fork


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def report(request, tmp_path_factory, fork):
    plan = Plan(seed=1, store=request.param, faults=15, users=4)
    return asyncio.run(run(plan, tmp_path_factory.mktemp(request.param), fork))


def test_no_promise_is_broken(report):
    assert report.violations == {}
    assert report.faults.total() >= 15
    assert report.work["effects"] and report.work["tasks"]


def test_each_promise_is_found_broken_in_evidence_that_was_tampered_with(report):
    for promise in PROMISES:
        evidence = deepcopy(report.evidence)
        TAMPERINGS[promise](evidence)
        assert list(promise(evidence)), promise.__name__


async def test_without_the_claim_an_effect_is_caught_running_twice(tmp_path, fork):
    plan = Plan(1, "sqlite", faults=1, users=2, without=("claim",), only_point="charge took effect")
    report = await run(plan, tmp_path, fork)

    assert broken(report, "effects_happen_at_most_once", r"charge \S+ of \S+ ran \d times")


async def test_without_deduplication_an_input_is_caught_arriving_twice(tmp_path, fork):
    plan = Plan(1, "sqlite", faults=0, users=1, without=("deduplication",))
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
