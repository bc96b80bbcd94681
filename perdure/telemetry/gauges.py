"""How the whole project stands. Each query reads an index of live rows, never the idle ones."""

from prometheus_client.core import GaugeMetricFamily

from perdure.core.record import now
from perdure.store.database import Reader
from perdure.store.log import microseconds

_STANDING = """
SELECT
    (SELECT COUNT(*) FROM conversations WHERE state = 'running'),
    (SELECT COUNT(*) FROM conversations WHERE state = 'waiting'),
    (SELECT COUNT(*) FROM pending WHERE kind = 'approval'),
    (SELECT COUNT(*) FROM pending WHERE kind = 'question'),
    (SELECT COUNT(*) FROM tasks WHERE live = 1),
    (SELECT COUNT(*) FROM inputs WHERE pending = 1),
    (SELECT MIN(since) FROM pending),
    (SELECT MIN(updated_at) FROM conversations WHERE state = 'running'),
    (SELECT MIN(created_at) FROM outbox)
"""


async def read_gauges(reader: Reader) -> list[GaugeMetricFamily]:
    (row,) = await reader.fetch(_STANDING)
    running, waiting, approvals, questions, tasks, inputs, *times = row
    moment = microseconds(now())
    asked, changed, owed = (max(moment - (at or moment), 0) / 1e6 for at in times)
    return [
        split("conversations", "Those not idle", "state", running=running, waiting=waiting),
        split(
            "waiting_calls", "Calls put to a person", "kind", approval=approvals, question=questions
        ),
        gauge("live_tasks", "Tasks that have not ended", tasks),
        gauge("inbox_entries", "Inputs accepted and not yet admitted", inputs),
        gauge("longest_wait_seconds", "Age of the oldest call put to a person", asked),
        gauge(
            "longest_silence_seconds", "Longest that a running conversation is unchanged", changed
        ),
        gauge("outbox_age_seconds", "Age of the oldest signal that Temporal does not have", owed),
    ]


def gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"perdure_{name}", meaning, value)


def split(name: str, meaning: str, label: str, **values: float) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"perdure_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
