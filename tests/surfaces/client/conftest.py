import pytest

from perdure.surfaces.client import Client
from tests.support.proxy import proxy_to


@pytest.fixture
async def proxy(perdure):
    async with proxy_to(perdure.url) as proxy:
        yield proxy


@pytest.fixture
async def proxied(perdure, proxy):
    """The test's conversation, reached through the proxy."""
    async with Client(proxy.url, perdure.token) as client:
        yield client.conversation("test")
