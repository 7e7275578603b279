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
from controller.model.run import Run
from controller.model.sweep import promoted_name
from controller.plan.leaderboard import Row
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.protocol.values import text
from controller.views import costs, documents, logs, metrics, results

_MOST_ITEMS = 1000
_MOST_BYTES = 1 << 20


class Api:
    def __init__(self, client: LocalClient) -> None:
        self._client = client
        self._curves = metrics.CurveCache()
        self._board = functools.lru_cache(maxsize=2)(self._leaderboard)

    def routes(self) -> list[Route]:
        handlers: dict[str, Callable[[Request], Doc]] = {
            "status": self._status,
            "jobs": self._jobs,
            "jobs/{name}": self._job,
            "jobs/{name}/logs": self._logs,
            "jobs/{name}/metrics": self._metrics,
            "jobs/{name}/history": self._history,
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
            None if query.get("sweep") == "*" else query.get("sweep", ""),
            query.get("phase", ""),
            query.get("q", ""),
            offset,
            limit,
        )
        return {"items": self._client.documents.documents(runs), "total": total}

    def _job(self, request: Request) -> Doc:
        run = self._run(request)
        told = self._client.explainer.explain(run)
        spans = costs.timeline(run, self._client.workspace.now())
        details = {
            "after": self._client.explainer.predecessors(run),
            "staleBecause": self._client.explainer.stale([run])[0] or None,
            "seconds": told.seconds,
            "granted": told.granted,
            "timeline": [each._asdict() for each in spans if each.end > each.start],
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
        """Return a page of a log: without `offset`, its end."""
        run = self._run(request)
        numbers = logs.attempt_numbers(run)
        attempt = _number(request, "attempt", max(numbers, default=0))
        if attempt not in numbers:
            raise NotFound(f"job/{run.job} has made {len(numbers)} attempts")
        path = logs.log_path(run, attempt, _number(request, "rank", 0))
        limit = min(_number(request, "limit", 1 << 16), _MOST_BYTES)
        if not os.path.realpath(path).startswith(os.path.realpath(run.folder.path) + "/"):
            raise NotFound("that log is a link that leads out of the run's folder")
        size = stamp.size if (stamp := files.stamp(path)) and not stamp.is_folder else 0
        offset = min(_number(request, "offset", max(0, size - limit)), size)
        content, end = logs.read_text(path, offset, limit) if size else ("", 0)
        return {"attempt": attempt, "offset": offset, "next": end, "size": size, "text": content}

    def _metrics(self, request: Request) -> Doc:
        """Return each metric's curve, thinned to about `points`, and the steps at which attempts ended."""
        run = self._run(request)
        curves = self._curves.points(run, min(max(_number(request, "points", 1000), 10), 10_000))
        judged = run.definition.rungs.judged_by if run.definition.rungs else ""
        restarts = [
            {"attempt": each.number + 1, "step": each.step} for each in run.attempts[:-1] if each.step is not None
        ]
        return {"curves": curves, "main": metrics.main_metric(run, curves, judged), "restarts": restarts}

    def _history(self, request: Request) -> Doc:
        return {"items": self._client.history.documents(self._run(request).job)}

    def _run(self, request: Request) -> Run:
        found = self._client.selector.select([f"job/{request.path_params['name']}"], run_ids=True).subjects[0]
        assert isinstance(found, Run)
        return found

    def _sweeps(self, request: Request) -> Doc:
        query, (offset, limit) = request.query_params, _page(request)
        found = [
            each
            for each in self._client.selector.sweeps()
            if query.get("q", "") in each.name and query.get("phase", "") in ("", each.phase)
        ]
        return {"items": self._client.documents.documents(found[offset : offset + limit]), "total": len(found)}

    def _sweep(self, request: Request) -> Doc:
        client = self._client
        sweep = client.selector.sweep_named(request.path_params["name"])
        promoted = client.progress.reload([f"job/{promoted_name(sweep.name)}"]).popitem()[1]
        details = {
            "after": client.explainer.predecessors(sweep),
            "staleBecause": client.explainer.stale([sweep])[0] or None,
            "promoted": promoted and promoted_name(sweep.name),
        }
        return {**client.documents.document(sweep), "explanation": details}

    def _results(self, request: Request) -> Doc:
        (offset, limit), phase = _page(request), request.query_params.get("phase")
        rows = [
            row
            for row in self._board(request.path_params["name"], self._client.revision)
            if phase in (None, "", row.phase) and request.query_params.get("q", "") in row.name
        ]
        # JavaScript would read 3.10 as 3.1, and round a long seed.
        items = [
            row.document() | {"paramsAsTyped": {name: text(value) for name, value in row.params.items()}}
            for row in rows[offset : offset + limit]
        ]
        return {"items": items, "total": len(rows)}

    def _plot(self, request: Request) -> Doc:
        """Return every trial that has a value, best first, by column. Params are text, as typed."""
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
