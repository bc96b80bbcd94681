import pytest

from perdure.core import limits
from perdure.core.errors import InvalidConfig
from perdure.settings.loading import load_settings
from perdure.store import census
from perdure.testing import Gate, call, eventually, fail, reply
from perdure.workers.dev_server import free_ports
from tests.support.metrics import fetch, scraped
from tests.support.stories import asked, idle, settled

MODEL = "openai:scripted"
PRICES = {MODEL: {"input_usd_per_million": 1000, "output_usd_per_million": 2000}}


@pytest.mark.perdure(models=PRICES)
async def test_a_turn_is_counted_once_and_its_fork_not_at_all(perdure, model):
    model.script(
        fail(503),
        reply(call("list_files"), call("made_up"), usage=(100, 10)),
        reply("Done", usage=(200, 20, 50)),
        fail(401),
    )
    conversation = perdure.conversation()
    await conversation.ask("Look around")
    await conversation.fork()
    await conversation.send("Again")
    await idle(conversation)

    seen = await scraped(perdure.url)
    assert seen("turns_total", status="completed") == seen("turns_total", status="error") == 1
    assert seen("turn_errors_total", code="model_unauthorized") == 1
    assert seen("turn_duration_seconds_count") == 2
    assert seen("turn_duration_seconds_sum") > seen("model_request_duration_seconds_sum") > 0
    requests = [seen("model_requests_total", outcome=o) for o in ("ok", "transient", "auth")]
    assert (requests, seen("model_retries_total", model=MODEL)) == ([2, 1, 1], 1)
    tokens = [seen("tokens_total", type=kind) for kind in ("input", "output", "cache_read")]
    assert tokens == [300, 30, 50]
    assert seen("cost_usd_total") == pytest.approx((await conversation.status()).usage.cost_usd)
    assert seen("tool_calls_total", tool="list_files", status="ok") == 1
    assert seen("tool_calls_total", tool="other", status="error") == 1
    assert "made_up" not in seen.text


async def test_a_subagents_approval_and_tokens_count_once(perdure, model):
    delegate = call("background_task", description="Write", prompt="Child", agent="general")
    model.script(delegate, "Started", "Noted", when="Lead")
    model.script(call("write_file", path="a", content="x"), "Written", when="Child")
    lead = perdure.conversation()
    await lead.ask("Lead")
    request = await asked(lead)

    seen = await scraped(perdure.url)
    assert [seen("waiting_calls", kind=kind) for kind in ("approval", "question")] == [1, 0]
    assert (seen("live_tasks"), seen("conversations", state="waiting")) == (1, 2)
    assert 0 < seen("longest_wait_seconds") < 120

    await lead.approve(request.call_id)
    usage = (await settled(lead)).usage
    seen = await scraped(perdure.url)
    assert seen("waiting_calls") == seen("live_tasks") == seen("longest_wait_seconds") == 0
    assert seen("tasks_total", kind="subagent", status="success") == 1
    assert seen("tokens_total", type="input") == usage.input_tokens


@pytest.mark.parametrize("ending", ["interrupt", "destroy"])
async def test_a_question_that_is_never_answered_stops_counting(perdure, model, ending):
    model.script(call("ask_user", question="Which?"))
    conversation = perdure.conversation()
    await conversation.send("Paint")
    await asked(conversation)
    assert (await scraped(perdure.url))("waiting_calls", kind="question") == 1

    await getattr(conversation, ending)()

    assert (await scraped(perdure.url))("waiting_calls") == 0


async def test_names_that_callers_choose_cannot_grow_the_labels(perdure, model, monkeypatch):
    monkeypatch.setattr(limits, "LABEL_VALUES", 2)
    model.always("Hello")
    for number in range(4):
        await perdure.conversation(f"c{number}", model=f'openai:m"{number}').ask("Hi")

    seen = await scraped(perdure.url)
    counts = {s.labels["model"]: s.value for s in seen.samples if "requests_total" in s.name}
    assert counts == {'openai:m"0': 1, 'openai:m"1': 1, "other": 2}


async def test_gauges_need_no_worker_and_read_no_idle_conversation(perdure_project):
    await perdure_project.start(worker=False)
    await perdure_project.conversation().send("Anyone there?")

    seen = await scraped(perdure_project.url)
    assert seen("inbox_entries") == seen("conversations", state="running") == 1
    assert seen("dependency_up") == 2

    if not perdure_project.settings.database_url:
        database = perdure_project.service.runtime.store.database
        plan = [row[3] for row in await database.fetch(f"EXPLAIN QUERY PLAN {census._CENSUS}")]
        steps = [s for s in plan if any(t in s for t in (" conversations", " tasks", " inputs"))]
        indexes = ("conversations_by_state", "tasks_live", "inputs_pending")
        assert len(steps) == 5 and all(any(name in s for name in indexes) for s in steps), steps


async def test_a_failing_observer_fails_no_turn(perdure, model, caplog):
    perdure.service.runtime.store.observers.insert(0, lambda log: 1 / 0)
    model.script("Hello")

    assert (await perdure.conversation().ask("Hi")).text == "Hello"
    assert (await scraped(perdure.url))("turns_total") == 1
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("address", ["9464", ":9464", "http://host:1", "host:70000", "host:x"])
def test_a_metrics_address_needs_a_host_and_a_port(tmp_path, address):
    with pytest.raises(InvalidConfig, match="give a host and a port"):
        load_settings(tmp_path, {"PERDURE_METRICS_ADDRESS": address})


@pytest.mark.slow
async def test_a_worker_serves_its_metrics_and_is_not_ready_while_it_drains(perdure, model):
    address = f"127.0.0.1:{next(free_ports())}"
    environ = {"PERDURE_METRICS_ADDRESS": address, "PERDURE_DRAIN_SECONDS": "120"}
    worker, url = await perdure.spawn_worker(**environ), f"http://{address}"

    async def answers(path, status):
        return (await fetch(url + path)).status_code == status

    await eventually(lambda: answers("/readyz", 200))
    gate = Gate()
    model.script("One", reply("Two", hold=gate))
    await perdure.conversation().ask("First")
    seen = await scraped(url)
    assert (seen("turns_total"), seen("conversations")) == (1, None)

    second = perdure.spawn("worker", **environ)
    assert await second.wait() != 0
    assert "in use; give this worker another metrics_address" in second.output

    await perdure.conversation().send("Second")
    await gate.reached()
    worker.terminate()
    await eventually(lambda: answers("/readyz", 503))
    assert await answers("/healthz", 200)
    gate.open()
    assert await worker.wait() == 0


@pytest.mark.slow
async def test_metrics_outlast_an_outage_of_the_database(postgres, perdure, model):
    model.script(call("ask_user", question="Which?"))
    await perdure.conversation().send("Paint")
    await asked(perdure.conversation())
    assert (await scraped(perdure.url))("waiting_calls") == 1

    postgres.freeze()
    seen = await scraped(perdure.url)
    postgres.thaw()

    assert [seen("dependency_up", dependency=name) for name in ("store", "temporal")] == [0, 1]
    assert (seen("model_requests_total"), seen("waiting_calls")) == (1, None)
