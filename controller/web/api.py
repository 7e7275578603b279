"""`/api/v1`. It only reads."""

import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from controller.client.local import LocalClient
from controller.manifests.writer import to_json
from controller.model.errors import CtlError, NotFound
from controller.plan.leaderboard import Row
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.protocol.values import text
from controller.views import documents, logs, results

_MOST_ITEMS = 1000
_MOST_BYTES = 1 << 20


class Api:
    def __init__(self, client: LocalClient) -> None:
        self._client = client
        self._board = functools.lru_cache(maxsize=2)(self._leaderboard)

    def routes(self) -> list[Route]:
        handlers: dict[str, Callable[[Request], Doc]] = {
            "status": self._status,
            "jobs": self._jobs,
            "jobs/{name}": self._job,
            "jobs/{name}/logs": self._logs,
            "sweeps": self._sweeps,
            "sweeps/{name}": self._sweep,
            "sweeps/{name}/results": self._results,
            "sweeps/{name}/plot": self._plot,
            "events": self._events,
        }
        return [Route(f"/api/v1/{path}", _as_json(handler)) for path, handler in handlers.items()]

    def _status(self, _: Request) -> Doc:
        client = self._client
        with client.reading():
            counts = sum(map(client.progress.counts, ("", *client.selector.sweep_names())), Counter[str]())
            return {
                "state": client.workspace.path,
                "revision": client.revision,
                "service": bool(client.driver.service()),
                "warnings": client.driver.staleness(),
                "jobs": {phase: counts[phase] for phase in Phase},
            }

    def _jobs(self, request: Request) -> Doc:
        query, (offset, limit) = request.query_params, _page(request)
        if query.get("phase", "") not in ("", *Phase):
            raise CtlError(f"phase must be one of {', '.join(Phase)}")
        runs, total = self._client.selector.page(
            query.get("sweep", ""), query.get("phase", ""), query.get("q", ""), offset, limit
        )
        return {"items": [self._client.documents.document(run) for run in runs], "total": total}

    def _job(self, request: Request) -> Doc:
        run = self._client.selector.job_named(request.path_params["name"])
        told = self._client.explainer.explain(run)
        details = {
            "next": told.next_step,
            "neverStarts": told.never_starts,
            "estimatedStartTime": documents.timestamp(told.estimate),
            "restarts": {field: {"spent": spent, "limit": limit} for field, spent, limit in told.budgets},
            "gpuHours": told.gpu_hours,
            "gpuHoursLost": told.gpu_hours_lost,
            "ranks": logs.ranks(run),
            "failedRank": told.failed_rank,
            "params": {name: text(value) for name, value in run.params.items()},
        }
        return {**self._client.documents.document(run), "explanation": details}

    def _logs(self, request: Request) -> Doc:
        """Without `offset`, the end of the log."""
        run = self._client.selector.job_named(request.path_params["name"])
        numbers = logs.attempt_numbers(run)
        attempt = _number(request, "attempt", max(numbers, default=0))
        if attempt not in numbers:
            raise NotFound(f"job/{run.job} has made {len(numbers)} attempts")
        path = logs.log_path(run, attempt, _number(request, "rank", 0))
        limit = min(_number(request, "limit", 1 << 16), _MOST_BYTES)
        if not os.path.realpath(path).startswith(os.path.realpath(run.folder.path) + "/"):
            raise NotFound("that log is a link that leads out of the run's folder")
        size = os.path.getsize(path) if os.path.isfile(path) else 0
        offset = min(_number(request, "offset", max(0, size - limit)), size)
        content, end = logs.read_text(path, offset, limit) if size else ("", 0)
        return {"attempt": attempt, "offset": offset, "next": end, "size": size, "text": content}

    def _sweeps(self, request: Request) -> Doc:
        sweeps, (offset, limit) = self._client.selector.sweeps(), _page(request)
        return {
            "items": [self._client.documents.document(each) for each in sweeps[offset : offset + limit]],
            "total": len(sweeps),
        }

    def _sweep(self, request: Request) -> Doc:
        return self._client.documents.document(self._client.selector.sweep_named(request.path_params["name"]))

    def _results(self, request: Request) -> Doc:
        (offset, limit), phase = _page(request), request.query_params.get("phase")
        rows = [
            row
            for row in self._board(request.path_params["name"], self._client.revision)
            if phase in (None, "", row.phase)
        ]
        return {"items": [row.document() for row in rows[offset : offset + limit]], "total": len(rows)}

    def _plot(self, request: Request) -> Doc:
        """Every trial that has a value, best first, by column. Params are text, as typed."""
        rows = [row for row in self._board(request.path_params["name"], self._client.revision) if row.rank]
        params = {name: [text(row.params.get(name)) for row in rows] for name in results.param_names(rows)}
        return {"names": [row.name for row in rows], "values": [row.value for row in rows], "params": params}

    def _events(self, request: Request) -> Doc:
        query, bounds = request.query_params, {name: _number(request, name, 0) for name in ("after", "before")}
        found = self._client.events(
            name=query.get("job", ""), sweep=query.get("sweep", ""), limit=_page(request)[1], **bounds
        )
        return {"items": [documents.event_document(*each) for each in found.items()]}

    def _leaderboard(self, name: str, revision: int) -> list[Row]:
        return self._client.results.leaderboard(self._client.selector.sweep_named(name))


def _as_json(handler: Callable[[Request], Doc]) -> Any:
    async def endpoint(request: Request) -> Response:
        headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        return Response(to_json(handler(request), indent=None), media_type="application/json", headers=headers)

    return endpoint


def _page(request: Request) -> tuple[int, int]:
    return _number(request, "offset", 0), min(_number(request, "limit", 100), _MOST_ITEMS)


def _number(request: Request, name: str, default: int) -> int:
    given = request.query_params.get(name, str(default))
    if not given.isdecimal() or len(given) > 15:
        raise CtlError(f"{name} must be a whole number")
    return int(given)
