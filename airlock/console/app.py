"""The console's routes, and the checks that every request passes first."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from airlock.approvals.desk import Approvals
from airlock.approvals.records import ApprovalError
from airlock.audit import Auditor
from airlock.console import activity, inbox
from airlock.console.budgets import accounts
from airlock.console.chain import ChainWatch
from airlock.console.pages import render
from airlock.console.sign_in import SESSION_SECONDS, SignIn, Viewer, same_secret
from airlock.core.errors import AirlockError, StoreError
from airlock.core.ports import Store
from airlock.mcp.site import Site
from airlock.mcp.tokens import bearer

_MOST_FORM_BYTES = 32 << 10
_PANEL_ROWS = 6
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, forms would send `Origin: null`
}


@dataclass
class Visit:
    request: Request
    viewer: Viewer
    fields: Mapping[str, str]  # of the form, or else of the query

    def number(self, name: str) -> int:
        """0 where the field is absent or no count."""
        text = self.fields.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 19 else 0

    def page(self, template: str, **values: Any) -> Response:
        return HTMLResponse(render(template, viewer=self.viewer, fields=self.fields, **values))


class Console:
    """`app` is the ASGI application."""

    def __init__(self, store: Store, trail: str | None, site: Site, sign_in: SignIn) -> None:
        auditor = Auditor(trail, store, time.time, None) if trail else None
        self._desk = Approvals(store, auditor, operator=sign_in.link_token is not None)
        self._chain = ChainWatch(trail) if trail else None
        self._site, self._sign_in = site, sign_in
        failures = (HTTPException, AirlockError, OSError)
        self.app = Starlette(
            routes=[
                Route("/", self._signed_in(self._inbox)),
                Route("/waiting", self._signed_in(self._waiting)),
                Route("/decide", self._signed_in(self._decide), methods=["POST"]),
                Route("/activity", self._signed_in(self._activity)),
                Route("/sign-in", self._enter, methods=["GET", "POST"]),
                Route("/sign-out", self._signed_in(self._leave), methods=["POST"]),
                Mount("/static", StaticFiles(packages=[("airlock.console", "static")])),
            ],
            middleware=[Middleware(BaseHTTPMiddleware, dispatch=self._screen)],
            exception_handlers=dict.fromkeys(failures, self._explain),
        )

    def _inbox(self, visit: Visit) -> Response:
        cards, only = inbox.cards(self._desk, visit.viewer), visit.fields.get("id")
        room = visit.number("show") or inbox.PAGE
        shown = [card for card in cards if card.matter.id == only] if only else cards[:room]
        values = {"cards": shown, "waiting": len(cards), "room": room, "more": room + inbox.PAGE}
        return visit.page("inbox", whole=bool(only), recorded=bool(self._chain), **values)

    def _waiting(self, visit: Visit) -> Response:
        """What an open inbox polls for: all that waits, and what deserves a card."""
        cards, now = inbox.cards(self._desk, visit.viewer), self._desk.time()
        due = [card.matter.id for card in cards if not card.just_started(now)]
        return JSONResponse({"all": [card.matter.id for card in cards], "due": due})

    def _decide(self, visit: Visit) -> Response:
        id, verdict, reason = (visit.fields.get(name, "") for name in ("id", "verdict", "reason"))
        by, reason = visit.viewer.person, reason.strip()
        if verdict == "approve":
            self._desk.approve(id, by)
        elif verdict == "reject":
            self._desk.reject(id, by, reason or None)
        elif verdict in ("happened", "not-happened"):
            self._desk.resolve(id, by, happened=verdict == "happened", reason=reason)
        else:
            raise HTTPException(400, "The form does not say what was decided.")
        return JSONResponse({}) if _from_script(visit.request) else RedirectResponse("/", 303)

    def _activity(self, visit: Visit) -> Response:
        viewer, fields = visit.viewer, visit.fields
        try:
            budgets, store_error = accounts(self._desk.store, viewer), None
        except StoreError as error:  # the trail can still be read
            budgets, store_error = [], _cause(error, viewer)
        rows = visit.number("rows") or _PANEL_ROWS
        page = partial(visit.page, "activity", budgets=budgets, store_error=store_error, rows=rows)
        if not (chain := self._chain):
            return page(recent=None)
        chain.refresh()
        with chain.pause:
            recent = activity.Activity(chain.path, viewer)
            wanted = fields.get("q", ""), fields.get("result", ""), visit.number("before")
            entries, now = recent.matching(*wanted), time.time()
            return page(recent=recent, entries=entries, chain=chain, activity=activity, now=now)

    async def _enter(self, request: Request) -> Response:
        """A team's token is never taken from an address, which logs and histories keep."""
        fields = await _fields(request) if request.method == "POST" or self._by_link else {}
        token = fields.get("token", "").strip()
        if not await run_in_threadpool(self._sign_in.viewer, token):
            return self._sign_in_page(failed=bool(token))
        response = RedirectResponse("/", 303)
        secure = request.headers.get("origin", "").startswith("https:")
        session = self._sign_in.open(token)
        response.set_cookie(self._cookie, session, SESSION_SECONDS, httponly=True, secure=secure)
        return response

    def _leave(self, visit: Visit) -> Response:
        self._sign_in.close(visit.request.cookies.get(self._cookie, ""))
        response = RedirectResponse("/", 303)
        response.delete_cookie(self._cookie)
        return response

    @property
    def _by_link(self) -> bool:
        return self._sign_in.link_token is not None

    @property
    def _cookie(self) -> str:
        return f"airlock-{self._site.port}"  # browsers share cookies among a host's ports

    def _sign_in_page(self, failed: bool = False) -> Response:
        page = render("sign_in", viewer=None, by_link=self._by_link, failed=failed)
        return HTMLResponse(page, 401, {"www-authenticate": "Bearer"})

    async def _screen(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        headers = request.headers
        if objection := self._site.objection(headers.get("host"), headers.get("origin")):
            response = Response(objection, 403, media_type="text/plain")
        else:
            response = await proceed(request)
        response.headers.update(_HEADERS)
        is_static = request.scope["path"].startswith("/static/")
        response.headers["cache-control"] = "no-cache" if is_static else "no-store"
        return response

    def _signed_in(
        self, view: Callable[[Visit], Response]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            token = self._sign_in.token_of(request.cookies.get(self._cookie, ""))
            token = token or bearer(request.headers.get("authorization"))
            if not (viewer := await run_in_threadpool(self._sign_in.viewer, token)):
                if _from_script(request):
                    raise HTTPException(401, "You are signed out. Reload the page to sign in.")
                return self._sign_in_page()
            request.state.viewer, fields = viewer, await _fields(request)
            if request.method == "POST" and not same_secret(fields.get("csrf", ""), viewer.csrf):
                raise HTTPException(403, "The form is out of date. Reload the page.")
            return await run_in_threadpool(view, Visit(request, viewer, fields))

        return endpoint

    def _explain(self, request: Request, error: Exception) -> Response:
        viewer, headers = getattr(request.state, "viewer", None), None
        if isinstance(error, HTTPException):
            status, title, text = error.status_code, "That did not work", error.detail
            headers = error.headers
        elif isinstance(error, ApprovalError):
            status, title, text = 409, "Nothing was decided", str(error)
        else:
            part = "store" if isinstance(error, StoreError) else "audit trail"
            status, title, text = 503, f"The {part} is unavailable", _cause(error, viewer)
        if _from_script(request):
            return JSONResponse({"title": title, "text": text}, status)
        retry = status == 503 and request.method == "GET"
        page = render("problem", viewer=viewer, title=title, text=text, retry=retry)
        return HTMLResponse(page, status, headers)


async def _fields(request: Request) -> dict[str, str]:
    if request.method != "POST":
        return dict(request.query_params)
    headers = request.headers
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MOST_FORM_BYTES:
        raise HTTPException(413, f"A form must state its length, of {_MOST_FORM_BYTES:,} at most.")
    async with request.form(max_files=0) as form:
        return {name: str(value) for name, value in form.items()}


def _from_script(request: Request) -> bool:
    return request.headers.get("x-requested-with") == "fetch"


def _cause(error: Exception, viewer: Viewer | None) -> str:
    """Addresses and paths are for the operator."""
    return str(error) if viewer and viewer.operator else "Tell whoever runs this console."
