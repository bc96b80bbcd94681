import json
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect

from perdure.testing import Gate, call, drop, eventually, reply
from tests.support.history import fill
from tests.support.proxy import bad_gateway, proxy_to
from tests.support.stories import idle

pytestmark = pytest.mark.slow

STATUS = "/v1/conversations/test"
# Under automation Chromium calls every tab visible, so this does what hiding one does to a page.
SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    window.heldFrames ??= [];
    window.realFrame ??= requestAnimationFrame;
    window.requestAnimationFrame = hidden ? (draw) => heldFrames.push(draw) : realFrame;
    if (!hidden) heldFrames.splice(0).forEach((draw) => requestAnimationFrame(draw));
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture
async def proxy(perdure):
    async with proxy_to(perdure.url) as proxy:
        yield proxy


@pytest.mark.parametrize("lost", ["terminal events", "all logged events"])
@pytest.mark.perdure(files={"a.txt": "the tool's result"})
async def test_a_turn_ends_on_screen_though_the_stream_drops(model, proxy, console, lost):
    proxy.drops = lambda e: e["type"] == "turn_end" if lost == "terminal events" else "cursor" in e
    ending, second = Gate(), Gate()
    model.script(call("read_file", path="a.txt"), reply("The ", ending, "answer."))
    model.script(reply("Again", second))
    await console.open(url=proxy.url)
    await console.say("Read it")
    await expect(console.replies).to_have_text(["The"])
    ending.open()

    await expect(console.state).to_have_text("idle")
    await eventually(lambda: "turn_end" in proxy.dropped)
    await expect(console.replies).to_have_text(["The answer."])
    await console.unfold()
    await expect(console.transcript).to_contain_text("the tool's result")

    await console.say("Once more")
    await expect(console.replies).to_have_text(["The answer.", "Again"])


async def test_a_file_attached_while_a_message_is_on_its_way_is_kept(
    model, proxy, console, tmp_path
):
    model.script("First.", "Second.")
    on_its_way = Gate()

    async def hold(request, response):
        if request.method == "POST":
            await on_its_way.hold()

    await console.open(url=proxy.url)
    proxy.replaces = hold
    await console.box.fill("One")
    await console.box.press("Enter")
    await on_its_way.reached()
    await console.choose_file("Attach files", tmp_path / "notes.txt", b"Remember this")
    on_its_way.open()
    await expect(console.box).to_be_empty()
    await expect(console.replies).to_have_text(["First."])
    await console.say("Two")

    assert "Remember this" in (await model.received(2)).last.text


async def test_a_failed_or_stale_poll_never_means_idle(model, proxy, console):
    ending, first_status, polls = Gate(), [], []
    model.script(reply("So far", ending))

    async def remember(request, response):
        if request.url.path == STATUS and not first_status:
            first_status.append(response)

    def answer_polls_with(make):
        async def replace(request, response):
            if request.url.path == STATUS:
                polls.append(make)
                return make()
            return response

        proxy.replaces = replace
        return eventually(lambda: polls.count(make) >= 3)

    proxy.replaces = remember
    await console.open(url=proxy.url)
    assert json.loads(first_status[0].body)["state"] == "idle"
    await console.say("Go")
    await expect(console.replies).to_have_text(["So far"])
    await expect(console.state).to_have_text("running")

    await answer_polls_with(lambda: first_status[0])
    assert await console.state.text_content() == "running"
    await answer_polls_with(bad_gateway)
    await expect(console.alert).to_contain_text("Reconnecting")
    assert await console.state.text_content() == "running"

    proxy.replaces = None
    ending.open()
    await expect(console.state).to_have_text("idle")
    await expect(console.alert).to_have_count(0)


async def test_a_message_whose_receipt_was_lost_is_kept_and_sent_once(
    perdure, model, proxy, console
):
    async def lose_receipts(request, response):
        return (
            bad_gateway()
            if request.url.path.endswith("/messages") and request.method == "POST"
            else None
        )

    model.script("Heard.")
    await console.open(url=proxy.url)
    proxy.replaces = lose_receipts
    await console.box.fill("Only once")
    await console.box.press("Enter")
    await expect(console.alert).to_contain_text("502")
    await expect(console.box).to_have_value("Only once")

    proxy.replaces = None
    await console.box.press("Enter")
    await expect(console.box).to_have_value("")
    await idle(perdure.conversation())
    assert [m.text for m in await perdure.conversation().messages()] == ["Only once", "Heard."]
    await expect(console.transcript.get_by_text("Only once")).to_have_count(1)


async def test_a_reply_carries_on_across_a_reload_a_new_attempt_and_a_killed_server(
    perdure, model, console
):
    broken, restarted, ending = Gate(), Gate(), Gate()
    model.script(
        reply("A false 🙂 start", broken, drop()), reply("One ", restarted, "two ", ending, "three")
    )
    server = await perdure.spawn_server(worker=False)
    await perdure.spawn_worker()
    await console.open()
    await console.say("Count")
    await expect(console.replies).to_have_text(["A false 🙂 start"])
    await console.page.reload()
    await expect(console.replies).to_have_text(["A false 🙂 start"])
    broken.open()
    await expect(console.replies).to_have_text(["One"])

    server.kill()
    await expect(console.alert).to_contain_text("Reconnecting")
    assert await console.state.text_content() == "running"
    restarted.open()
    await perdure.start(worker=False)
    await expect(console.replies).to_have_text(["One two"])
    ending.open()
    await expect(console.state).to_have_text("idle")
    await expect(console.replies).to_have_text(["One two three"])
    await expect(console.transcript.locator(".said > p")).to_have_text(["Count"])


async def test_an_answer_that_came_in_the_background_is_there_on_return(perdure, model, console):
    ending = Gate()
    model.script(reply("The ", ending, "answer."))
    await console.open()
    await console.say("Ask")
    await expect(console.replies).to_have_text(["The"])

    async with console.page.expect_event("requestfailed", lambda request: "/events" in request.url):
        await console.page.evaluate(SET_HIDDEN, True)
    ending.open()
    await idle(perdure.conversation())
    await console.page.evaluate(SET_HIDDEN, False)
    await expect(console.state).to_have_text("idle")
    await expect(console.replies).to_have_text(["The answer."])


async def test_a_long_conversation_opens_at_its_end_and_pages_back(perdure, model, console):
    await fill(perdure, "test", messages=1000)
    cursor = (await perdure.conversation().status()).cursor
    async with console.page.expect_request(lambda request: "/events" in request.url) as stream:
        await console.open()
    assert parse_qs(urlsplit((await stream.value).url).query) == {"after": [str(cursor)]}
    await expect(console.replies).to_have_count(30)
    await expect(console.page.get_by_text("Answer 500", exact=True)).to_be_in_viewport()

    await console.button("Show earlier messages").click()
    await expect(console.replies).to_have_count(60)
    being_read = console.page.get_by_text("Answer 471", exact=True)
    await expect(being_read).to_be_in_viewport()

    model.script("News.")
    await perdure.conversation().ask("Anything?")
    await expect(console.replies.last).to_have_text("News.")
    await expect(being_read).to_be_in_viewport()
    await console.button("Go to the latest").click()
    await expect(console.replies.last).to_be_in_viewport()

    await perdure.conversation().destroy()
    await expect(console.alert).to_contain_text('no conversation "test"')
