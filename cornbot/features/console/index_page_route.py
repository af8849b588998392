"""Serve the console's HTML page, which has its scripts and styles inline and holds no data."""

import base64
import hashlib
from functools import cache
from importlib import resources

from aiohttp import web

from cornbot.route_types import ApiError, ApiRequest, Route

# The scripts are joined in this order, and share one scope. They are put inline because separate
# files would have to be served without authentication.
_SCRIPTS = ("dom", "parts", "charts", "views", "memory", "run", "app")
_STYLES = ("frame", "parts")


def route() -> Route:
    return Route(
        "GET", "/", _serve, "The console", answer="text/html", versioned=False, public=True
    )


async def _serve(call: ApiRequest) -> web.Response:
    """Serve the page.

    A browser cannot send the token when it follows a link. It gets the same page with status 401,
    and the page then asks for the token.
    """
    if call.caller and not call.authorized:
        raise ApiError(403, "forbidden", "The console needs http.token, not a scoped token.")
    if not call.authorized and "text/html" not in call.request.headers.get("Accept", ""):
        message = 'Open this in a browser, or send the header "Authorization: Bearer TOKEN".'
        raise ApiError(401, "unauthorized", message)
    page, policy = _document()
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    if not call.authorized:
        headers["WWW-Authenticate"] = "Bearer"
    status = 200 if call.authorized else 401
    return web.Response(text=page, status=status, content_type="text/html", headers=headers)


@cache
def _document() -> tuple[str, str]:
    assets = resources.files(__package__) / "assets"
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    style = "\n".join((assets / f"{name}.css").read_text("utf-8") for name in _STYLES)
    inline = f'<style>{style}</style><script type="module">{script}</script>'
    page = (assets / "index.html").read_text("utf-8").replace("</head>", f"{inline}</head>")
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )
    return page, policy


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
