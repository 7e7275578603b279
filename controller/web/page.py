"""The dashboard. Its own files make one response, since every route needs the token."""

import base64
import functools
import hashlib
import importlib.util
import os
from importlib import resources

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

_SCRIPTS = ("dom.js", "address.js", "parts.js", "plots.js", "log.js", "overview.js", "job.js", "sweep.js", "app.js")
_NO_TOKEN = """<!doctype html><meta name="viewport" content="width=device-width"><title>ctl</title>
<h1>This link needs its token</h1>
<p>Run <code>ctl dashboard</code> and open the whole link that it prints. The token is also in the file
<code>token</code> in the state folder: add it to this address as <code>?token=...</code></p>"""


async def dashboard(_: Request) -> Response:
    return HTMLResponse(*_page())


async def plotly(_: Request) -> Response:
    """Serve Plotly's script out of its Python package, which is not imported."""
    package = importlib.util.find_spec("plotly")
    assert package and package.origin
    path = os.path.join(os.path.dirname(package.origin), "package_data/plotly.min.js")
    return FileResponse(path, media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"})


def without_token() -> Response:
    return HTMLResponse(_NO_TOKEN, 401, {"WWW-Authenticate": "Bearer"})


@functools.cache
def _page() -> tuple[str, int, dict[str, str]]:
    def read(name: str) -> str:
        return (resources.files("controller.web") / "static" / name).read_text(encoding="utf-8")

    def source(content: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"

    style, script = read("style.css"), "\n".join(map(read, _SCRIPTS))
    policy = (
        "default-src 'none'; connect-src 'self'; img-src data:; frame-ancestors 'none'; "
        f"style-src 'unsafe-inline'; script-src 'self' {source(script)}"  # Plotly writes styles of its own
    )
    html = (
        read("index.html")
        .replace("<style></style>", f"<style>{style}</style>")
        .replace("<script></script>", f"<script>{script}</script>")
    )
    return html, 200, {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}
