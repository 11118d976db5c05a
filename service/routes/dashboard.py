"""The dashboard's files, and signing in to them."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.staticfiles import StaticFiles

from tabkiln.resources import Scope
from tabkiln.storage import keys

from .. import passes
from ..context import Shared

router = APIRouter(include_in_schema=False)

_OWN = StaticFiles(directory=passes.DASHBOARD)
_PLOTLY = StaticFiles(packages=[("plotly", "package_data")])  # found, but not imported
# Plotly writes style elements. No style can leak anything, since it can fetch from no other host.
_HEADERS = {"Cache-Control": "private, no-cache"} | passes.page_headers(
    "script-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"
)


@router.get("/")
async def get_dashboard(request: Request) -> Response:
    return await get_file("index.html", request)


@router.get("/dashboard/{path:path}")
async def get_file(path: str, request: Request) -> Response:
    files = _PLOTLY if path == "plotly.min.js" else _OWN
    response = await files.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response


@router.get("/session")
async def leave_sign_in() -> Response:
    """No pass opens this, so the gate answers a browser that needs a key with the sign-in page."""
    return RedirectResponse("./")


@router.post("/session")
def sign_in(request: Request, response: Response, services: Shared) -> dict[str, Scope]:
    key, own = passes.bearer(request.headers), services.settings.api_key
    is_own = own is not None and key == own.get_secret_value().encode()
    response.set_cookie(
        passes.cookie_name(request.headers),
        passes.for_own_key(key) if is_own else keys.digest(key),
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="strict",
    )
    return {"scope": request.scope["access"]}


@router.delete("/session", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    response.delete_cookie(passes.cookie_name(request.headers))
