import asyncio
import subprocess
import sys

import pytest
from starlette.responses import HTMLResponse

from perdure.core.errors import DiskFull, InvalidConfig, Unauthorized, Unavailable
from perdure.surfaces.client import Client, connect
from perdure.surfaces.server.registry import Address
from perdure.testing import eventually
from tests.support.proxy import bad_gateway


async def test_a_message_whose_reply_is_lost_is_sent_again_and_stored_once(model, proxy, proxied):
    model.script("hello")
    lost = []

    async def lose_two_replies(request, response):
        if request.url.path.endswith("/messages") and len(lost) < 2:
            lost.append(response.status_code)
            return bad_gateway()
        return None

    proxy.replaces = lose_two_replies
    assert (await proxied.ask("hi")).text == "hello"
    assert lost == [202, 202]
    assert [message.text for message in await proxied.messages()] == ["hi", "hello"]


async def test_an_interrupt_whose_reply_is_lost_is_not_repeated(proxy, proxied):
    await proxied.create()

    async def lose_the_reply(request, response):
        return bad_gateway()

    proxy.replaces = lose_the_reply
    with pytest.raises(Unavailable, match="502"):
        await proxied.interrupt()
    assert proxy.requests.count(("POST", "/v1/conversations/test/interrupt")) == 1


async def test_ask_waits_for_a_server_that_is_down(perdure, model):
    model.script("back")
    await perdure.stop()
    failures = []

    def locate():
        failures.append(1)
        return Address(perdure.url, perdure.token)

    async with Client(perdure.url, perdure.token, locate=locate) as client:
        asking = asyncio.create_task(client.conversation().ask("there?"))
        await eventually(lambda: failures)
        await perdure.start()
        assert (await asking).text == "back"


async def test_an_outage_is_waited_through_but_a_full_disk_is_not(perdure, monkeypatch):
    troubles = [Unavailable("the database is away"), DiskFull("no room"), DiskFull("still none")]

    async def send(*_):
        raise troubles.pop(0)

    monkeypatch.setattr(perdure.service.inputs, "send", send)
    with pytest.raises(DiskFull, match="no room"):
        await perdure.conversation().send("hi")


async def test_patience_ends_with_the_url_and_what_to_check(perdure_project):
    async with connect(perdure_project.url, token="t", patience=0.1) as client:
        with pytest.raises(Unavailable, match=f"cannot reach perdure at {client.url}.*running"):
            await client.conversation().send("anyone?")


async def test_a_server_with_another_token_is_found_again(perdure):
    address = Address(perdure.url, perdure.token)
    async with Client(perdure.url, "old", locate=lambda: address) as client:
        assert (await client.me()).actor.name == "admin"
    async with Client(perdure.url, "old", locate=lambda: address._replace(token="old")) as client:
        with pytest.raises(Unauthorized):
            await client.me()


async def test_something_that_is_not_perdure_is_called_that(proxy, proxied):
    async def sign_in_page(request, response):
        return HTMLResponse("<h1>Sign in</h1>")

    proxy.replaces = sign_in_page
    with pytest.raises(InvalidConfig, match="not as perdure does; check the URL"):
        await proxied.status()


async def test_a_proxy_in_the_environment_never_sees_a_loopback_server(perdure, proxy, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    async with connect(environ=perdure.environ) as client:
        await client.me()
    assert proxy.requests == []


@pytest.mark.parametrize("url", ["localhost:7878", "ftp://x", "http://", "http://me:hunter2@x"])
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(InvalidConfig, match="PERDURE_URL") as raised:
        Client(url, "token")
    assert "hunter2" not in str(raised.value)


def test_the_client_imports_no_sdk_and_the_launcher_no_library():
    program = """
import sys
import perdure.surfaces.server.launch
print(sorted({"pydantic", "httpx2", "psutil", "asyncio"} & set(sys.modules)))
from perdure import connect
print(sorted({"temporalio", "openai", "anthropic", "fastapi"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n[]\n"


@pytest.mark.slow
async def test_a_database_outage_gives_503_and_heals_with_no_restart(postgres, perdure, model):
    model.script("hello")
    await perdure.conversation().create()
    postgres.stop(crash=True)
    try:
        async with Client(perdure.url, perdure.token, patience=0) as impatient:
            conversation = impatient.conversation("test")
            for act in (impatient.ready, conversation.status, lambda: conversation.send("lost")):
                with pytest.raises(Unavailable):
                    await act()
            await impatient.request("GET", "/healthz")
        asking = asyncio.create_task(perdure.conversation().ask("hi"))
    finally:
        await asyncio.to_thread(postgres.start)
    assert (await asking).text == "hello"
    assert [message.text for message in await perdure.conversation().messages()] == ["hi", "hello"]
