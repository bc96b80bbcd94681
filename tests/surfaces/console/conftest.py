import pytest

from tests.support.browser import (
    CHROMIUM,
    DESKTOP,
    PATIENCE_MS,
    Console,
    connected,
    running_chromium,
)


@pytest.fixture(scope="session")
def chromium():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with running_chromium() as address:
        yield address


@pytest.fixture
def look():
    return DESKTOP


@pytest.fixture
async def console(chromium, perdure, look):
    """The test fails if the page throws, or does anything that its policy has to block."""
    async with connected(chromium) as browser:
        context = await browser.new_context(**look)
        context.set_default_timeout(PATIENCE_MS)
        console = Console(await context.new_page(), perdure.client)
        yield console
        assert console.faults == []
