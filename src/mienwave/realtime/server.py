"""The pages' web server. It listens on loopback and requires the token in its URL."""

import asyncio
import json
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, WebSocket, WebSocketDisconnect
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, PlainTextResponse, Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mienwave.errors import InputError

Handler = Callable[[WebSocket], Awaitable[None]]

_PAGES_DIRECTORY = Path(__file__).with_name("pages")
# Explicit, because Windows reads media types from its registry, which can be wrong for .js.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FINAL_MESSAGE_TIMEOUT_S = 10.0
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class AuthMiddleware:
    """Rejects requests without the token, or whose Host or Origin is not this server.

    The token is the first path segment, because a cookie would be sent to every local port.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self.app, self.token = app, token.encode()
        self.hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}

    def _is_authorized(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host")
        request_token = scope["path"].removeprefix("/").partition("/")[0]
        return (
            host in self.hosts
            and headers.get("origin") in (None, f"http://{host}")
            and secrets.compare_digest(request_token.encode(), self.token)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if self._is_authorized(scope):
            await self.app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            response = PlainTextResponse("Open the complete link that mienwave printed.", 403)
            await response(scope, receive, send_with_headers)


@dataclass(frozen=True)
class RequestHandler:
    """A request-response WebSocket handler, so that no messages queue up for a slow page.

    With ``send_on_close``, it also responds to an empty request at shutdown, so that the page
    receives the final state regardless of its polling rate.
    """

    build_response: Callable[[dict[str, Any]], Any]
    send_on_close: bool = False

    async def __call__(self, websocket: WebSocket) -> None:
        while True:
            await self.send_response(websocket, await websocket.receive_json())

    async def send_response(self, websocket: WebSocket, request: dict[str, Any]) -> None:
        response = await run_in_threadpool(self.build_response, request)
        if isinstance(response, bytes):
            await websocket.send_bytes(response)
        else:
            await websocket.send_text(json.dumps(response, allow_nan=False))


class Server:
    """Serves from a background thread until ``close``.

    ``pages`` maps a route below ``link`` to a file in ``pages/``, and ``sockets`` maps NAME to the
    handler of ``socket/NAME``. ``clips`` are served as ``clips/INDEX``. Port 0 selects a free one.
    """

    def __init__(
        self,
        pages: Mapping[str, str],
        sockets: Mapping[str, Handler],
        clips: Sequence[Path] = (),
        port: int = 0,
    ) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on port {port}: {error}. Change --port.") from error
        # Nagle's algorithm would delay the end of a frame by up to 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        self.link = f"http://127.0.0.1:{port}/{token}/"
        self._sockets = sockets
        self._connected: list[tuple[Handler, WebSocket]] = []
        # Requests only select from these two tables; no path is built from a request.
        self._files = {f.name: f for f in _PAGES_DIRECTORY.iterdir() if f.suffix in (".css", ".js")}
        self._files |= {route: _PAGES_DIRECTORY / name for route, name in pages.items()}
        self._clips = {str(index): clip for index, clip in enumerate(clips)}
        app = FastAPI(openapi_url=None)
        app.add_api_websocket_route(f"/{token}/socket/{{name}}", self._serve_socket)
        app.add_api_route(f"/{token}/clips/{{index}}", self._send_clip)
        app.add_api_route(f"/{token}/{{name:path}}", self._send_page)
        config = uvicorn.Config(
            AuthMiddleware(app, token, port),
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            ws_max_size=2**16,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._closing = threading.Event()
        coroutine = self._serve_until_closed(listener)
        self._thread = threading.Thread(target=asyncio.run, args=(coroutine,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _send_clip(self, index: str) -> Response:
        if index not in self._clips or not self._clips[index].is_file():
            raise HTTPException(404)
        return FileResponse(self._clips[index])

    def _send_page(self, name: str) -> Response:
        if name not in self._files:
            raise HTTPException(404)
        return FileResponse(self._files[name], media_type=_MEDIA_TYPES[self._files[name].suffix])

    async def _serve_socket(self, websocket: WebSocket, name: str) -> None:
        if name not in self._sockets:
            await websocket.close()
            return
        await websocket.accept()
        self._connected.append(connection := (self._sockets[name], websocket))
        try:
            with suppress(WebSocketDisconnect):
                await self._sockets[name](websocket)
        finally:
            self._connected = [other for other in self._connected if other is not connection]

    async def _serve_until_closed(self, listener: socket.socket) -> None:
        serve_task = asyncio.create_task(self._server.serve([listener]))
        while not ((self._closing.is_set() and self._server.started) or serve_task.done()):
            await asyncio.sleep(0.05)
        for handler, websocket in list(self._connected):
            if isinstance(handler, RequestHandler) and handler.send_on_close:
                # The page may have just disconnected, or stopped reading.
                with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
                    async with asyncio.timeout(_FINAL_MESSAGE_TIMEOUT_S):
                        await handler.send_response(websocket, {})
        self._server.should_exit = True
        await serve_task
