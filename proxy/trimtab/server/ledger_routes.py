"""The routes that read the ledger: /api/context/requests, and the page at /trimtab/."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from trimtab.dialects.base import ProxyError
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.times import BadTime, parse_time
from trimtab.page import frame
from trimtab.page.address import Address
from trimtab.page.parts import View
from trimtab.page.views import Visit
from trimtab.policy.teams import TeamError
from trimtab.server.access import Role, Visitor, identify, route_of
from trimtab.server.runtime import Runtime
from trimtab.store.base import StoreUnavailable
from trimtab.store.ledger_rows import END_OF_TIME
from trimtab.telemetry.record import iso_time

PAGE = "/trimtab"
DEFAULT_LIMIT, MAX_LIMIT = 100, 1000


class LedgerRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._reader = runtime, LedgerReader(runtime.store.ledger)

    async def requests(self, request: Request, visitor: Visitor) -> tuple[int, Mapping[str, Any]]:
        query = request.query_params
        viewer = self._viewer(visitor).narrowed(user=query.get("user", ""), conversation=query.get("conversation", ""))
        limit = query.get("limit") or str(DEFAULT_LIMIT)
        if not (limit.isdecimal() and len(limit) < 9 and 0 < int(limit) <= MAX_LIMIT):
            raise ProxyError(400, "invalid_request", f"`limit` takes a number from 1 to {MAX_LIMIT}.")
        try:
            since = parse_time(query["since"], "`since`") if query.get("since") else 0
            until = parse_time(query["until"], "`until`") if query.get("until") else END_OF_TIME
        except BadTime as error:
            raise ProxyError(400, "invalid_request", f"{error}.") from None
        await self._runtime.ledger.flush()
        entries, older = await self._reader.requests(viewer, int(limit), since, until)
        return 200, {"requests": [entry.as_json() for entry in entries], "next_until": older and iso_time(older)}

    async def request(self, request: Request, visitor: Visitor) -> tuple[int, Mapping[str, Any]]:
        viewer = self._viewer(visitor)
        await self._runtime.ledger.flush()
        if (found := await self._reader.request(viewer, request.path_params["id"])) is None:
            raise ProxyError(404, "request_not_found", "No request that this team and user can see has that id.")
        return 200, found.as_json()

    async def page(self, request: Request) -> Response:
        """It finds the team itself, so that a missing key gets a form instead of an error."""
        address = Address(request.query_params)
        try:
            view = await self._view(request, address)
        except ProxyError as error:
            needs_key = error.code in frame.KEY_PROBLEMS
            view = frame.key_view(error.status, error.code) if needs_key else _problem(error.status, error.message)
        except StoreUnavailable as error:
            view = _problem(503, f"The ledger cannot be read now: {error}.")
        return HTMLResponse(frame.document(view, address), view.status, frame.HEADERS)

    async def _view(self, request: Request, address: Address) -> View:
        teams, headers = self._runtime.policies.teams, dict(request.scope["headers"])
        visitor = identify(request.scope, route_of(request.scope), headers, teams, self._runtime.config)
        caller, viewer = visitor.caller, self._viewer(visitor)
        notices = [frame.refused_key(address)] if visitor.role is Role.GUEST and visitor.has_key else []
        await self._runtime.ledger.flush()
        if not (caller.route.named_team or headers.get(b"x-trimtab-team")):
            if visitor.role is Role.ADMIN:  # also teams that `trimtab run` or an earlier policy folder had
                viewer = viewer._replace(teams=sorted({*teams.names, *await self._reader.teams()}))
            elif visitor.role is Role.GUEST:
                viewer = viewer._replace(teams=self._open_teams())
                if (locked := len(teams.names) - len(viewer.teams)) and address["view"] != "key":
                    notices.append(frame.locked_teams(locked, address))
        view = await Visit(self._reader, viewer, address, caller.team.policy.record != "off").view()
        return view._replace(body=[notices, view.body])

    def _viewer(self, visitor: Visitor) -> Viewer:
        """What this visitor may read of its team's ledger. Raises a 401 if that is nothing."""
        caller = visitor.caller
        if visitor.role is Role.GUEST and not self._runtime.config.is_loopback:
            code = "unknown_key" if visitor.has_key else "key_needed"
            keys = "the proxy's --admin-key, or one of the team's viewer_keys_sha256 or api_keys_sha256"
            raise ProxyError(401, code, f"Beyond loopback, the ledger needs a key: {keys}.")
        viewer = Viewer([caller.team.name], sender=None if visitor.role is Role.ADMIN else caller.sender)
        return viewer.narrowed(user=caller.user, conversation=caller.conversation)

    def _open_teams(self) -> list[str]:
        """Anyone who reaches the proxy can read these, each under its own path."""
        teams, found = self._runtime.policies.teams, []
        for name in teams.names:
            with suppress(TeamError):
                found.append(teams.choose(name, None).name)
        return found


def _problem(status: int, detail: str) -> View:
    return frame.problem_view(Address({}), status, "This page cannot be shown.", detail)
