"""Turning traces on, when OpenTelemetry's own variables ask for them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from perdure.settings.schema import Settings
from perdure.store.store import Store

logger = logging.getLogger(__name__)


@asynccontextmanager
async def tracing(settings: Settings, store: Store) -> AsyncIterator[None]:
    endpoint = traces_endpoint(settings.environ)
    if endpoint is None:
        yield
        return
    from perdure.telemetry.otlp import Traces

    traces = Traces(endpoint, settings.name)
    store.observers.append(traces.observe)
    try:
        yield
    finally:
        store.observers.remove(traces.observe)
        await asyncio.to_thread(traces.close)


def traces_endpoint(environ: Mapping[str, str]) -> str | None:
    """These variables are often set for other programs, so one that does not suit is no error."""

    def read(name: str) -> str:
        return environ.get(f"OTEL_{name}", "").strip()

    exporters = read("TRACES_EXPORTER").lower().replace(",", " ").split()
    exact, base = read("EXPORTER_OTLP_TRACES_ENDPOINT"), read("EXPORTER_OTLP_ENDPOINT")
    wanted = "otlp" in exporters if exporters else exact or base
    if not wanted or read("SDK_DISABLED").lower() == "true":
        return None
    endpoint = exact or f"{(base or 'http://localhost:4318').rstrip('/')}/v1/traces"
    protocol = read("EXPORTER_OTLP_TRACES_PROTOCOL") or read("EXPORTER_OTLP_PROTOCOL")
    if protocol.lower() == "grpc" or not endpoint.lower().startswith(("http://", "https://")):
        logger.warning(
            "traces are off, as perdure sends OTLP over HTTP only; set "
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf and "
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://COLLECTOR:4318/v1/traces"
        )
        return None
    return endpoint
