"""The fault suite. It exits with 1 if a promise was broken, and then keeps its folder."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests.faults.nursery import running_nursery
from tests.faults.run import Plan, run
from tests.faults.sabotage import REMOVALS


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--faults", type=int, default=100, help="stop after this many")
    parser.add_argument("--users", type=int, default=Plan.users, help="conversations at once")
    parser.add_argument("--without", choices=REMOVALS, action="append", default=[])
    plan = Plan(**vars(parser.parse_args()))
    root = Path(tempfile.mkdtemp(prefix="perdure-faults-")).resolve()
    print(f"{plan} in {root}", flush=True)
    with running_nursery() as fork:
        report = asyncio.run(run(plan, root, fork, _show_progress))
    _show(report)
    if report.violations:
        sys.exit(f"The store and the logs are in {root}")
    shutil.rmtree(root)


def _show_progress(account, faults):
    print(f"after {faults} faults, {account.id} is {account.stuck or 'settled'}", file=sys.stderr)


def _show(report):
    print(f"\n{report.faults.total()} faults in {report.seconds:.0f} s")
    for name, count in [*sorted(report.faults.items()), *report.work.items()]:
        print(f"{count:7,}  {name}")
    print(f"crashed at {len(report.points_crashed)} of the {len(report.points_seen)} points seen")
    for point in sorted(set(report.points_seen) - report.points_crashed):
        print(f"  not at: {point}")
    for promise, broken in report.violations.items():
        print(f"\nBROKEN: {promise.replace('_', ' ')}", *broken, sep="\n  ")
    print(f"\n{sum(map(len, report.violations.values()))} violations")


main()
