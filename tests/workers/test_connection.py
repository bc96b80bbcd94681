"""Connecting to a Temporal server that the environment names."""

import socket

import pytest
from google.protobuf.duration_pb2 import Duration
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

from perdure.core.errors import InvalidConfig, Unavailable
from perdure.settings.loading import load_settings
from perdure.workers.connection import external_config, open_temporal
from perdure.workers.embedded import embedded_process


async def connect(folder, **environ):
    settings = load_settings(folder, {"PERDURE_HOME": str(folder / "home"), **environ})
    async with open_temporal(settings) as client:
        assert embedded_process(settings.paths) is None
        return client


async def test_a_profile_gives_the_address_and_the_namespace(tmp_path, temporal, temporal_address):
    await temporal.workflow_service.register_namespace(
        RegisterNamespaceRequest(
            namespace="team", workflow_execution_retention_period=Duration(seconds=86400)
        )
    )
    file = tmp_path / "temporal.toml"
    file.write_text(f'[profile.ours]\naddress = "{temporal_address}"\nnamespace = "team"\n')

    client = await connect(tmp_path, TEMPORAL_CONFIG_FILE=str(file), TEMPORAL_PROFILE="ours")

    assert client.namespace == "team"


def test_an_api_key_turns_tls_on_and_an_empty_address_means_embedded():
    config = external_config({"TEMPORAL_ADDRESS": "127.0.0.1:1", "TEMPORAL_API_KEY": "key"})
    assert (config["api_key"], config["tls"]) == ("key", True)
    assert external_config({"TEMPORAL_ADDRESS": ""}) is None


async def test_an_unreachable_server_is_named_with_the_fix(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(Unavailable, match=rf"{address} \(connection refused\); start it"):
            await connect(tmp_path, TEMPORAL_ADDRESS=address)


async def test_an_unknown_namespace_is_named(tmp_path, temporal_address):
    with pytest.raises(InvalidConfig, match='no namespace "nope"'):
        await connect(tmp_path, TEMPORAL_ADDRESS=temporal_address, TEMPORAL_NAMESPACE="nope")


async def test_an_unknown_profile_is_refused(tmp_path):
    file = tmp_path / "temporal.toml"
    file.write_text("[profile.ours]\n")
    with pytest.raises(InvalidConfig, match="theirs"):
        await connect(tmp_path, TEMPORAL_CONFIG_FILE=str(file), TEMPORAL_PROFILE="theirs")
