"""Slurm through slurmrestd."""

import os
import pwd
import re
import time
from collections.abc import Sequence

import httpx

from controller.backends import process
from controller.backends.base import Backend
from controller.backends.slurm import dialects, parsing
from controller.backends.slurm.commands import DEFAULT_ARRAY_SIZE
from controller.backends.slurm.refusals import classify
from controller.model.definition import Target
from controller.model.errors import Unanswered
from controller.model.queue import Answer, Batch, QueueEntry, Reply
from controller.protocol.codec import Doc

_TOKEN_SECONDS = 600.0  # Slurm's last 30 minutes by default


class _Unsent(Unanswered):
    """The request never left."""


class SlurmRest(Backend):
    def __init__(self, target: Target, timeout: float, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._target = target
        socket = target.address.removeprefix("unix:") if target.address.startswith("unix:") else None
        # No connection is kept, so a daemon that restarts between two calls costs nothing.
        transport = transport or httpx.AsyncHTTPTransport(uds=socket, limits=httpx.Limits(max_keepalive_connections=0))
        self._client = httpx.AsyncClient(
            base_url="http://localhost" if socket else target.address, transport=transport, timeout=timeout
        )
        self._timeout = timeout
        self._version: int | None = None
        self._token, self._token_time = "", 0.0

    async def submit(self, batch: Batch) -> Reply:
        try:
            version = await self.version()
        except Unanswered as error:
            return Reply(Answer.DEFERRED, message=str(error))
        if fields := list(dialects.uncarried(batch.request, version)):
            return Reply(Answer.REJECTED, message=f"slurmrestd v0.0.{version} cannot carry {' or '.join(fields)}")
        try:
            reply = await self._send("POST", "job/submit", dialects.submission(batch, version))
        except Unanswered as error:
            return Reply(Answer.DEFERRED if isinstance(error, _Unsent) else Answer.UNKNOWN, message=str(error))
        if reply.get("job_id"):
            return Reply(Answer.ACCEPTED, str(reply["job_id"]))
        self._token = ""
        refusal = classify(dialects.complaints(reply))
        # Over REST a submit limit has only the general words, and an expired token has none of its own.
        if "violates accounting" in refusal.message:
            return refusal._replace(answer=Answer.TOO_MANY)
        is_vague = "Unspecified error" in refusal.message and "parsing" not in refusal.message
        return refusal._replace(answer=Answer.UNKNOWN) if is_vague else refusal

    async def query(self) -> list[QueueEntry]:
        reply = await self._call("GET", "jobs")
        if not isinstance(reply.get("jobs"), list):
            raise Unanswered("slurmrestd's answer has no list of jobs")
        return dialects.queue_entries(reply, os.getuid())

    async def history(self, job_ids: Sequence[str]) -> list[QueueEntry]:
        return []  # slurmdb's v0.0.38 reports exit 1 as success, and the runner's records say more anyway

    async def cancel(self, jobs: Sequence[QueueEntry], queue: Sequence[QueueEntry]) -> None:
        for path, body in dialects.cancellations(parsing.cancel_targets(jobs, queue), await self.version()):
            await self._call("DELETE", path, body)

    async def largest_array(self) -> int:
        return DEFAULT_ARRAY_SIZE  # it cannot be asked; where the limit is lower, the refusal halves the batch

    async def version(self) -> int:
        for version in () if self._version else dialects.VERSIONS:
            response = await self._request("GET", f"/slurm/v0.0.{version}/ping")
            if response.status_code in (401, 403):
                self._token = ""
                raise _Unsent("slurmrestd refuses our credentials; check rest.tokenCommand or rest.tokenFile")
            if response.status_code != 404:
                self._version = version
                break
        if self._version is None:
            raise _Unsent(f"{self._target.address} serves none of slurmrestd's v0.0.38 and v0.0.40 to v0.0.45")
        return self._version

    async def _call(self, method: str, path: str, body: Doc | None = None) -> Doc:
        """Make a call that is safe to repeat.

        An expired token looks like any other failure, so each try gets a fresh one.
        """
        for last_try in (False, True):
            try:
                reply = await self._send(method, path, body)
                if errors := dialects.complaints(reply):
                    raise Unanswered(f"slurmrestd: {errors}")
                break
            except Unanswered:
                self._token = ""
                if last_try:
                    raise
        return reply

    async def _send(self, method: str, path: str, body: Doc | None = None) -> Doc:
        response = await self._request(method, f"/slurm/v0.0.{await self.version()}/{path}", body)
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict) or (response.is_error and not reply.get("errors")):
            self._version = None  # the daemon may have been upgraded
            raise Unanswered(f"slurmrestd answered {response.status_code}: {response.text[:200]}")
        return reply

    async def _request(self, method: str, path: str, body: Doc | None = None) -> httpx.Response:
        token = await self._fresh_token()
        headers = {"X-SLURM-USER-NAME": pwd.getpwuid(os.getuid()).pw_name, "X-SLURM-USER-TOKEN": token} if token else {}
        try:
            return await self._client.request(method, path, json=body, headers=headers)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.LocalProtocolError, UnicodeError) as error:
            cause = f": {error}" if isinstance(error, httpx.ConnectError) else ""  # the others could quote the token
            raise _Unsent(f"cannot reach slurmrestd at {self._target.address}: {type(error).__name__}{cause}") from None
        except httpx.HTTPError as error:
            raise Unanswered(f"slurmrestd did not answer: {type(error).__name__}") from None

    async def _fresh_token(self) -> str:
        if not self._token or time.monotonic() - self._token_time > _TOKEN_SECONDS:
            words = await self._fetch_token()
            self._token, self._token_time = re.sub(r"^SLURM_JWT=", "", (words.split() or [""])[-1]), time.monotonic()
        return self._token

    async def _fetch_token(self) -> str:
        try:
            if self._target.token_command:
                result = await process.run(["sh", "-c", self._target.token_command], os.environ, self._timeout)
                if result.code:
                    raise _Unsent(f"rest.tokenCommand failed: {result.err.strip()[-200:]}")
                return result.out
            if self._target.token_file:
                with open(os.path.expanduser(self._target.token_file)) as file:
                    return file.read()
        except OSError as error:
            raise _Unsent(f"cannot get a token for slurmrestd: {error}") from None
        return os.environ.get("SLURM_JWT", "")
