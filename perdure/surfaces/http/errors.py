"""Every failure leaves as `{"error": {"code", "message"}}`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.core.errors import DiskFull, PerdureError
from perdure.core.record import Record
from perdure.core.text import clean, head_and_tail, one_line
from perdure.surfaces.faults import logged_fault

_MESSAGE_CHARS = 2000
_PROBLEMS_SHOWN = 5
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class ErrorDetail(Record):
    code: str
    message: str


class ErrorReply(Record):
    error: ErrorDetail


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request was refused. Nothing changed."},
    "5XX": {"model": ErrorReply, "description": "An outage (503), or a fault in perdure (500)."},
}


def error_response(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    error = {"code": code, "message": clean(head_and_tail(message, _MESSAGE_CHARS))}
    return JSONResponse(
        {"error": error}, status, _HEADERS.get(status) if headers is None else headers
    )


def response_for(error: PerdureError) -> Response:
    # Waiting makes no room on a disk, so that 503 has no Retry-After.
    headers: dict[str, str] | None = {} if isinstance(error, DiskFull) else None
    return error_response(error.http_status, error.code, error.message, headers)


def handle_errors(app: FastAPI) -> None:
    app.add_middleware(_CatchFaults)

    @app.exception_handler(PerdureError)
    async def refused(_: Request, error: PerdureError) -> Response:
        return response_for(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        problems = error.errors()
        lines = [_describe(problem) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
        return error_response(422, "invalid_request", "; ".join(lines))

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> Response:
        # The path is not repeated, since a mistyped callback URL still holds its secret.
        code, message = {
            404: ("not_found", "no such route; /openapi.json lists them"),
            405: ("method_not_allowed", "this route does not take that method; see /openapi.json"),
        }.get(error.status_code, ("invalid_request", error.detail))
        return error_response(error.status_code, code, message, error.headers)


def _describe(problem: Mapping[str, Any]) -> str:
    """Names the field and the rule. The value is left out: it may be huge, or a secret."""
    source, *path = problem["loc"]
    field = ".".join(one_line(str(part), 40) for part in path[:4])
    place = {"body": field or "the body", "path": f"{field} in the path"}.get(source, field)
    rule = {
        "extra_forbidden": "no such field; /openapi.json lists them",
        "model_attributes_type": "should be a JSON object",
        "tuple_type": "should be a list",
    }.get(problem["type"], one_line(problem["msg"], 200))
    return f"{place}: {rule}"


class _CatchFaults:
    """Starlette's own handler raises again, which makes the server drop the connection."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def sending(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except ClientDisconnect:
            pass
        except Exception:
            if started:
                raise
            route = getattr(scope.get("route"), "path", "")
            fault = logged_fault(f"{scope['method']} {route}")
            await error_response(fault.http_status, fault.code, fault.message)(scope, receive, send)
