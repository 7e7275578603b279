"""The HTTP server, in a thread of its own. A head node is shared, so even on loopback it wants a token."""

import hmac
import os
import secrets
import socket
import threading
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from controller.client.local import LocalClient
from controller.model.errors import CtlError, NotFound, StoreError
from controller.model.user import user_name
from controller.protocol import files
from controller.store.workspace import Workspace
from controller.web import metrics, page
from controller.web.api import Api


class Listening(NamedTuple):
    host: str
    port: int
    token: str

    def directions(self) -> list[str]:
        here = "127.0.0.1" if self.host in ("0.0.0.0", "::") else f"[{self.host}]" if ":" in self.host else self.host
        return [
            f"Dashboard: http://{here}:{self.port}/?token={self.token}",
            "From your own machine, first: "
            f"ssh -N -L {self.port}:{here}:{self.port} {user_name()}@{os.uname().nodename}",
        ]


def start(workspace: Workspace, address: str) -> Listening:
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65535:
        raise CtlError(f'--listen "{address}" must be PORT or HOST:PORT')
    try:
        listener = socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CtlError(
            f"cannot listen on {host}:{port}: {str(error.strerror).partition(' (')[0]}; choose another, or port 0"
        ) from None
    token = _token(workspace)
    # No access log, since the dashboard's link holds the token.
    config = uvicorn.Config(
        application(LocalClient(workspace, create=True), token), log_level="error", access_log=False, lifespan="off"
    )
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    return Listening(host, listener.getsockname()[1], token)


def application(client: LocalClient, token: str) -> ASGIApp:
    async def health(_: Request) -> Response:
        try:
            client.revision  # noqa: B018 (reading it is the check)
        except StoreError:
            return PlainTextResponse("the database cannot be read\n", 503)
        return PlainTextResponse("ok\n")

    async def refusal(_: Request, error: Exception) -> Response:
        status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreError) else 400
        return JSONResponse({"error": str(error)}, status)

    routes = [
        Route("/", page.dashboard),
        Route("/plotly.js", page.plotly),
        Route("/healthz", health),
        Route("/metrics", metrics.endpoint(client)),
        *Api(client).routes(),
    ]
    return _Guard(Starlette(routes=routes, exception_handlers={CtlError: refusal}), token)


class _Guard:
    """There is no cookie: a browser would send it to every user's server on this host, whatever the port."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = bearer or request.query_params.get("token", "")
        allowed = scope["path"] == "/healthz" or hmac.compare_digest(given.encode(), self._token)
        refusal = JSONResponse(
            {"error": "this needs the token; use the link that ctl printed"}, 401, {"WWW-Authenticate": "Bearer"}
        )
        await (self._app if allowed else page.without_token() if scope["path"] == "/" else refusal)(
            scope, receive, send
        )


def _token(workspace: Workspace) -> str:
    """Return the workspace's token.

    It is kept, so that links and scrapers outlast a restart. One that others could read is replaced.
    """
    path = f"{workspace.path}/token"
    if len(token := files.tail(path).strip()) < 16 or os.stat(path).st_mode & 0o077:
        token = secrets.token_urlsafe(24)
        files.write(path, token + "\n", mode=0o600)
    return token
