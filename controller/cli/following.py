"""wait."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable, Sequence

import click

from controller.cli import tables
from controller.cli.common import (
    Duration,
    bookmarks,
    command,
    complain,
    open_client,
    printable,
    remark,
    subjects,
)
from controller.client.local import LocalClient
from controller.model.errors import NotFound
from controller.model.run import Run
from controller.model.units import format_duration
from controller.protocol.phases import OVER, Phase, Reason
from controller.views import progress
from controller.views.selection import reference

timeout_option = click.option(
    "--timeout", type=Duration(), help="Give up after this long, such as 2h. The jobs run on."
)


@command()
@subjects
@timeout_option
def wait(words: tuple[str, ...], selector: str, timeout: float | None) -> int:
    """Wait for Jobs and Sweeps to succeed, all of them if none is named.

    With no service, this reconciles meanwhile. Exits 0 on success, and 1 at the first failure or the timeout.
    Suspended work, such as that whose budget is spent, is waited for until it is resumed.
    """
    client = open_client()
    work = client.selector.select(words, selector).work
    if not work:
        raise NotFound("there is nothing to wait for")
    return watch(client, [reference(each) for each in work], timeout, client.last_event)


def watch(client: LocalClient, names: Sequence[str], timeout: float | None, after_event: int) -> int:
    bookmarks.leave(["wait", *names, *(["--timeout", str(timeout)] if timeout else [])])
    with contextlib.ExitStack() as stack:
        show: Callable[[str], None] | None = None
        if sys.stdout.isatty():
            from controller.cli.live import live

            show = stack.enter_context(live())
        watcher = _Watcher(client, names, after_event, show)
        try:
            in_time = asyncio.run(client.driver.drive(watcher.is_done, timeout))
        except KeyboardInterrupt:
            stack.close()
            remark("note", "stopped waiting; the jobs run on, and ctl wait takes it up again")
            return 130
    if not in_time:
        left = [
            f"{name} ({work.phase})"
            for name, work in client.progress.reload(names).items()
            if work and not progress.is_over(work)
        ]
        complain(
            f"timed out after {format_duration(timeout or 0)}, waiting for {', '.join(left[:5])}; nothing was stopped"
        )
    works = [work for work in client.progress.reload(names).values() if work]
    stale = zip(works, client.explainer.stale(works), strict=True)
    remark("warning", *(f"{reference(work)} is stale: {why}" for work, why in stale if why))
    complain(*watcher.failures)
    if watcher.failures and (name := watcher.failures[0].split()[0]):
        remark("note", f"ctl describe {name} says more")
    return 0 if in_time and not watcher.failures else 1


class _Watcher:
    def __init__(
        self, client: LocalClient, names: Sequence[str], after_event: int, show: Callable[[str], None] | None
    ) -> None:
        self.failures: list[str] = []
        self._client, self._names, self._last_event, self._show = client, names, after_event, show
        self._said: dict[str, str] = {}

    def is_done(self) -> bool:
        with self._client.reading():
            works = self._client.progress.reload(self._names)
            events = self._client.events(after=self._last_event, limit=5000)
        self._last_event = max(events, default=self._last_event)
        for event in events.values():
            name = f"{event.kind}/{event.name}"
            # A failure of what we wait for is told at the end, as an error.
            if event.reason != Phase.FAILED if name in works else event.warning and f"sweep/{event.sweep}" in works:
                self._said[name] = event.message or self._said.get(name, "")
                print(tables.event_line(event) if self._show else click.unstyle(tables.event_line(event)), flush=True)
        present = [work for work in works.values() if work]
        if self._show:
            self._show("\n" + tables.overview(self._client, sorted(present, key=progress.is_over)[:30]))
        else:
            self._say_plainly(present)
        for warning in self._client.driver.staleness():
            if self._is_new("warning", warning.partition(";")[0]):
                remark("warning", warning)
        self.failures = list(filter(None, (progress.failure(name, work) for name, work in works.items())))
        return bool(self.failures) or all(map(progress.is_over, present))

    def _say_plainly(self, works: list[progress.Work]) -> None:
        """Print what no event tells: why something waits, and how far a sweep has come."""
        for work in (work for work in works if work.phase not in OVER):
            if not isinstance(work, Run):
                words = tables.sweep_progress(self._client, work)
                words += f"; {work.message}" if work.phase is Phase.SUSPENDED and work.message else ""
            elif work.reason in (Reason.RESTARTING, Reason.SAVING, Reason.BACK_OFF, Reason.SLOTS):
                continue
            else:
                words = work.message
            if words and self._is_new(reference(work), words):
                click.echo(f"{tables.clock(time.time())} {reference(work)} {work.phase}: {printable(words)}")

    def _is_new(self, topic: str, words: str) -> bool:
        last, self._said[topic] = self._said.get(topic), words
        return last != words
