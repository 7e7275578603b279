"""The dashboard, as one response: every route needs the token, and a browser would not send it for a script."""

import base64
import functools
import hashlib
from importlib import resources

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

_SCRIPTS = ("dom.js", "overview.js", "job.js", "sweep.js", "app.js")


async def dashboard(_: Request) -> Response:
    return HTMLResponse(*_page())


@functools.cache
def _page() -> tuple[str, int, dict[str, str]]:
    def read(name: str) -> str:
        return (resources.files("controller.web") / "static" / name).read_text(encoding="utf-8")

    def source(content: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"

    style, script = read("style.css"), "\n".join(map(read, _SCRIPTS))
    policy = (
        "default-src 'none'; connect-src 'self'; img-src data:; frame-ancestors 'none'; "
        f"style-src {source(style)}; script-src {source(script)}"
    )
    html = (
        read("index.html")
        .replace("<style></style>", f"<style>{style}</style>")
        .replace("<script></script>", f"<script>{script}</script>")
    )
    return html, 200, {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}
