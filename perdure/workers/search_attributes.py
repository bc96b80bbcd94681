"""Registering the attributes that the Temporal UI can filter conversations by."""

import logging
from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError

logger = logging.getLogger(__name__)

SEARCH_ATTRIBUTES = (
    "PerdureState",
    "PerdureAgent",
    "PerdureModel",
    "PerdureRoot",
    "PerdureOutcome",
)
_TIMEOUT = timedelta(seconds=10)


async def register_search_attributes(temporal: Client) -> bool:
    """Whether runs may use them. Using one that is not registered would wedge the run."""
    if await _usable(temporal):
        return True
    keyword = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
    request = AddSearchAttributesRequest(
        namespace=temporal.namespace, search_attributes=dict.fromkeys(SEARCH_ATTRIBUTES, keyword)
    )
    try:
        await temporal.operator_service.add_search_attributes(request, timeout=_TIMEOUT)
    except RPCError as error:
        flags = " ".join(f"--name {name} --type Keyword" for name in SEARCH_ATTRIBUTES)
        logger.warning(
            "running without search attributes (%s). An admin can add them with: "
            "temporal operator search-attribute create --namespace %s %s",
            error,
            temporal.namespace,
            flags,
        )
        return False
    return True


async def _usable(temporal: Client) -> bool:
    # A query needs no operator rights, which Temporal Cloud does not give.
    query = " AND ".join(f"{name} = ''" for name in SEARCH_ATTRIBUTES)
    try:
        await temporal.count_workflows(query, rpc_timeout=_TIMEOUT)
    except RPCError:
        return False
    return True
