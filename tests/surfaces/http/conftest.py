import httpx2
import pytest


@pytest.fixture
async def http(perdure):
    """Plain HTTP with the admin's token, and none of the client's help."""
    headers = {"authorization": f"Bearer {perdure.token}"}
    async with httpx2.AsyncClient(
        base_url=perdure.url, headers=headers, trust_env=False, timeout=60, limits=httpx2.Limits()
    ) as client:
        yield client
