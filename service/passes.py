"""How a browser gets the pages of a server that has keys.

A browser sends no Authorization header for a page or a script, so signing in gives it a pass in a
cookie. Cookies also go to a host's other ports, and with requests that the user did not mean. So a
pass is not the key, and it opens only what is the same on every tabkiln server.
"""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import HTMLResponse
from starlette.types import Scope

DASHBOARD = Path(__file__).parent / "dashboard"
REFERENCE = r"/docs|/openapi\.json|/static-offline-docs/.*"
_PAGES = re.compile(rf"/|/dashboard/.*|{REFERENCE}")
_ENTRANCES = frozenset({"/", "/docs", "/session"})


def bearer(headers: Headers) -> bytes:
    scheme, _, text = headers.get("authorization", "").partition(" ")
    return text.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def cookie_name(headers: Headers) -> str:
    """With the port in it, so that two servers on one host do not sign each other out."""
    return "tabkiln_" + re.sub(r"[^0-9A-Za-z]", "_", headers.get("host", ""))


def shown(scope: Scope, headers: Headers) -> str | None:
    """The request's pass, if a pass is enough for what it asks."""
    if scope.get("method") in ("GET", "HEAD") and _PAGES.fullmatch(scope["path"]):
        return cookie_parser(headers.get("cookie", "")).get(cookie_name(headers))
    return None


@cache
def for_own_key(key: bytes) -> str:
    """A person chose TABKILN_API_KEY, so its pass must make guessing slow."""
    return hashlib.scrypt(key, salt=b"tabkiln pass", n=2**14, r=8, p=1, dklen=32).hex()


def can_sign_in(scope: Scope, headers: Headers) -> bool:
    is_entrance = scope.get("method") == "GET" and scope["path"] in _ENTRANCES
    return is_entrance and "text/html" in headers.get("accept", "")


def sign_in_page(status: int) -> HTMLResponse:
    """The body of a refusal. It holds all that it needs, since nothing else is open."""
    page, policy = _sign_in()
    headers = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}
    return HTMLResponse(page, status, headers | page_headers(policy))


def page_headers(sources: str) -> dict[str, str]:
    closed = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    return {
        "Content-Security-Policy": f"{closed}; connect-src 'self'; {sources}",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
    }


def _source(text: str) -> str:
    """How a policy allows one inline script or style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@cache
def _sign_in() -> tuple[str, str]:
    page, style, script = (
        (DASHBOARD / name).read_text("utf-8")
        for name in ("sign-in.html", "style.css", "sign-in.js")
    )
    inline = f'<style>{style}</style><script type="module">{script}</script></head>'
    policy = f"img-src data:; style-src {_source(style)}; script-src {_source(script)}"
    return page.replace("</head>", inline), policy
