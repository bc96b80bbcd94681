import base64

import httpx2
import pytest

from perdure import Agent, Deferred, ToolContext, tool
from perdure.core import limits
from perdure.core.errors import InvalidConfig, NotFound
from perdure.testing import call, eventually
from tests.support.stories import asked

C = "/v1/conversations/test"


async def test_a_conversation_is_created_changed_listed_and_destroyed(http):
    created = await http.post("/v1/conversations", json={"id": "test", "title": "Taxes"})
    assert (created.status_code, created.json()["state"]) == (200, "idle")
    assert (await http.post("/v1/conversations")).json()["id"] != "test"
    assert (await http.patch(C, json={"title": "100% Done"})).json()["title"] == "100% Done"
    found = (await http.get("/v1/conversations", params={"search": "0% d"})).json()
    assert ([each["id"] for each in found["conversations"]], found["next"]) == (["test"], None)
    assert (await http.delete(C)).status_code == 204
    gone = await http.get(C)
    assert (gone.status_code, gone.json()["error"]["code"]) == (404, "conversation_not_found")


async def test_a_message_shows_in_the_status_before_it_is_acknowledged(perdure, http):
    await perdure.stop_worker()
    accepted = await http.post(f"{C}/messages", json={"text": "hi", "id": "m1"})
    assert (accepted.status_code, accepted.json()) == (202, {"id": "m1"})
    assert (await http.get(C)).json()["state"] == "running"
    other = await http.post(f"{C}/messages", json={"text": "bye", "id": "m1"})
    assert (other.status_code, other.json()["error"]["code"]) == (409, "conflict")


async def test_messages_page_forwards_and_backwards_and_events_by_cursor(perdure, model, http):
    model.script("b", "d")
    conversation = perdure.conversation()
    await conversation.ask("a")
    await conversation.ask("c")

    def texts(page):
        return "".join(message.text for message in page.messages)

    first = await conversation.message_page(limit=3)
    assert (texts(first), texts(await conversation.message_page(after=first.next))) == ("abc", "d")
    last = await conversation.message_page(before="end", limit=3)
    assert (texts(last), texts(await conversation.message_page(before=last.next))) == ("bcd", "a")
    page = (await http.get(f"{C}/events", params={"after": 2, "limit": 2})).json()
    assert [event["type"] for event in page["events"]] == ["turn_end", "turn_start"]
    assert page["cursor"] == 4


async def test_large_entries_make_shorter_pages_and_none_is_skipped(perdure, model, monkeypatch):
    model.script("b" * 3000, "d")
    conversation = perdure.conversation()
    await conversation.ask("a" * 3000)
    await conversation.ask("c")
    messages, events = await conversation.messages(), await conversation.log()
    monkeypatch.setattr(limits, "PAGE_CHARS", 2000)
    assert (await conversation.message_page()).messages == tuple(messages[:1])
    newest = await conversation.message_page(before="end")
    assert newest.messages == tuple(messages[2:])
    assert (await conversation.message_page(before=newest.next)).messages == (messages[1],)
    assert len((await perdure.client.request("GET", f"{C}/events")).json()["events"]) == 1
    assert (await conversation.messages(), await conversation.log()) == (messages, events)


async def test_an_attachment_is_served_so_that_it_cannot_run_as_a_page(perdure, model, http):
    model.script("seen")
    page = b"<script>alert(1)</script>"
    upload = {"name": "a.html", "media_type": "text/html", "data": base64.b64encode(page).decode()}
    await http.post(f"{C}/messages", json={"text": "look", "attachments": [upload]})
    await model.received(1)
    digest = (await perdure.conversation().messages())[0].attachments[0].digest
    served = await http.get(f"{C}/attachments/{digest}")
    assert served.content == page
    assert served.headers["content-type"] == "application/octet-stream"
    assert served.headers["content-disposition"] == "attachment"
    assert served.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in served.headers["content-security-policy"]
    await perdure.conversation("other").create()
    assert (await http.get(f"/v1/conversations/other/attachments/{digest}")).status_code == 404


async def test_a_callback_needs_no_token_and_only_its_own_secret_works(perdure_project, model):
    urls = []

    @tool(risk="read")
    def start_build(ctx: ToolContext) -> Deferred:
        """Start a build."""
        urls.append(ctx.callback_url)
        return Deferred("build")

    await perdure_project.start(tools=[start_build])
    model.script(call("start_build"), "started", "it passed")
    conversation = perdure_project.conversation()
    await conversation.ask("build")
    async with httpx2.AsyncClient(trust_env=False) as stranger:
        forged = await stranger.post(urls[0] + "0", json={"status": "error"})
        assert forged.status_code in (403, 404)
        assert urls[0].rpartition("/")[2] not in forged.text
        done = await stranger.post(urls[0], content='{"status": "success", "detail": "green"}')
    assert done.status_code == 202
    assert "green" in (await model.received(3)).last.text
    assert [task.status for task in await conversation.tasks()] == ["success"]


@pytest.mark.slow
async def test_a_question_is_answered_and_a_task_cancelled(perdure, model):
    model.script(call("wake_me", after_seconds=3600), call("ask_user", question="Tea?"), "ok")
    model.always("noted")
    conversation = perdure.conversation()
    await conversation.send("go")
    await conversation.answer((await asked(conversation)).call_id, "Yes, green")
    assert "Yes, green" in (await model.received(3)).last.text
    (timer,) = await conversation.tasks()
    assert await conversation.cancel(timer.task_id) == 1

    async def aborted():
        return (await conversation.task(timer.task_id)).status == "aborted"

    await eventually(aborted)
    assert await conversation.cancel() == 0


@pytest.mark.slow
async def test_schedules_are_added_listed_and_removed(perdure):
    client = perdure.client
    await perdure.conversation().create()
    await client.add_schedule("test", "report", cron="0 9 1 1 *", time_zone="Asia/Tokyo", id="jan")
    assert [(each.id, each.time_zone) for each in await client.schedules()] == [
        ("jan", "Asia/Tokyo")
    ]
    await client.remove_schedule("jan")
    assert await client.schedules() == ()
    with pytest.raises(NotFound):
        await client.remove_schedule("jan")


@pytest.mark.perdure(agents=[Agent("clerk")], temporal_ui_url="http://localhost:8233")
async def test_me_describes_the_caller_and_the_project(perdure):
    me = await perdure.client.me()
    assert (me.actor.role, me.model, me.mode) == ("admin", "openai:scripted", "ask")
    assert (me.namespace, me.temporal_ui_url) == ("default", "http://localhost:8233")
    assert {"default", "clerk"} <= set(me.agents)


async def test_with_no_model_the_server_reads_and_says_what_to_set(perdure_project, model):
    await perdure_project.start(environ=dict.fromkeys(model.environ), worker=False)
    assert (await perdure_project.client.me()).model is None
    assert (await perdure_project.client.conversations()).conversations == ()
    with pytest.raises(InvalidConfig, match="_API_KEY"):
        await perdure_project.conversation().send("hi")
