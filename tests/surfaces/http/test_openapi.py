import asyncio
import os
import sys
from pathlib import Path

import pytest

# An outage is a stated answer: `if_busy: reject` gives one here, since no worker runs.
CONFIG = """
[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", "503"]
"""
KNOWN_CONVERSATION = """
[parameters]
"path.id" = "test"
"""
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)


async def test_the_description_names_every_operation_its_token_and_its_errors(http):
    description = (await http.get("/openapi.json")).json()
    operations = {
        (method, path): operation
        for path, methods in description["paths"].items()
        for method, operation in methods.items()
        if path.startswith("/v1")
    }
    assert len({each["operationId"] for each in operations.values()}) == len(operations)
    for operation in operations.values():
        assert operation["security"] == [{"token": []}]
        assert "ErrorReply" in str(operation["responses"]["4XX"])
    assert "HTTPValidationError" not in description["components"]["schemas"]


@pytest.mark.slow
@pytest.mark.parametrize("ids", ["generated", "existing"])
async def test_generated_requests_get_only_described_replies(perdure, model, tmp_path, ids):
    model.script("An answer, so that there is something to read")
    await perdure.conversation().ask("Hello")
    # With no worker, no generated model name or message can cause a call to anything.
    await perdure.stop_worker()
    existing = ids == "existing"
    (tmp_path / "schemathesis.toml").write_text(CONFIG + KNOWN_CONVERSATION * existing)
    only = ["--include-path-regex", "/v1/conversations/", "--exclude-method", "DELETE"]
    run = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{perdure.url}/openapi.json", "--checks", CHECKS, "--no-color"),
        *("--header", f"Authorization: Bearer {perdure.token}", "--request-timeout", "60"),
        *("--phases", "coverage,fuzzing", "--max-examples", "10", "--seed", "1"),
        *("--suppress-health-check", "all"),
        *(only if existing else ()),
        cwd=tmp_path,
        env={**os.environ, "NO_PROXY": "*", "no_proxy": "*"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        report, _ = await run.communicate()
    finally:
        if run.returncode is None:
            run.kill()
    print(report.decode())
    assert run.returncode == 0
