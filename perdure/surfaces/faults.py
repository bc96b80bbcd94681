"""What a caller is told of a bug: a mark to find it by in the log, and nothing of its text."""

import logging
import secrets

from perdure.core.errors import PerdureError

logger = logging.getLogger(__name__)


def logged_fault(place: str) -> PerdureError:
    """Call it while handling the exception."""
    mark = secrets.token_hex(4)
    logger.exception("fault %s in %s", mark, place)
    return PerdureError(f"perdure failed on this request; its log has it as fault {mark}")
