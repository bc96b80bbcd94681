"""What an orchestrator asks. These need no token and answer to any Host."""

from typing import Literal

from fastapi import APIRouter

from perdure.core.record import Record
from perdure.surfaces.http.dependencies import ServiceDep
from perdure.surfaces.http.errors import ERROR_RESPONSES

router = APIRouter(tags=["probes"], responses=ERROR_RESPONSES)


class Health(Record):
    status: Literal["ok"] = "ok"


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def is_alive() -> Health:
    """200 whenever the process answers, even during an outage of Temporal or the database."""
    return Health()


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
async def is_ready(service: ServiceDep) -> Health:
    """200 once a message could be accepted."""
    await service.ready()
    return Health()
