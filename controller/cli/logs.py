"""logs."""

import asyncio
import json
import sys
import time

import click

from controller.cli.common import bookmarks, command, complain, complete_names, open_client, remark
from controller.client.local import LocalClient
from controller.model.errors import CtlError
from controller.model.run import Run
from controller.protocol.phases import OVER
from controller.protocol.timing import poll_interval
from controller.views import logs as log_files
from controller.views import progress

_LONGEST_LINE = 1 << 16


class Printer:
    """Prints what is new in a run's logs, from one attempt to the next."""

    def __init__(self, run: Run, attempt: int, rank: str = "0", *, runner: bool = False) -> None:
        self.run, self.attempt = run, attempt
        self.offsets: dict[str, int] = {}
        self.last_news = time.monotonic()
        self.resumption: list[str] = []  # the arguments with which a laptop can take this up again
        self._rank, self._runner = rank, runner

    @property
    def paths(self) -> dict[str, str]:
        """The logs to print, by the label for their lines."""
        if self._rank == "all" and not self._runner:
            return log_files.all_logs(self.run, self.attempt)
        rank = 0 if self._rank == "all" else int(self._rank)
        return {"": log_files.log_path(self.run, self.attempt, rank, runner=self._runner)}

    def print_attempt(self, *, is_over: bool) -> None:
        for label, path in self.paths.items():
            partial = b""
            for chunk in log_files.read_from(path, self.offsets.get(label, 0)):
                content = partial + chunk
                end = content.rfind(b"\n") + 1 if label and len(content) < _LONGEST_LINE else len(content)
                partial = content[end:]
                self._print(label, content[:end])
            self._print(label, partial if is_over else b"")

    def catch_up(self, run: Run) -> None:
        """Print all that there is of a run as it was just now."""
        if run.id != self.run.id:
            self.attempt, self.offsets = 1, {}
            click.echo(f"--- run {run.id} ---", err=True)
        self.run = run
        while run.folder.is_superseded(self.attempt):  # asked before reading, so that nothing in between is missed
            self.print_attempt(is_over=True)
            self.attempt, self.offsets = self.attempt + 1, {}
            click.echo(f"--- attempt {self.attempt} ---", err=True)
        self.print_attempt(is_over=run.phase in OVER)

    def leave_bookmark(self) -> None:
        if self.resumption:
            place = json.dumps([self.run.id, self.attempt, self.offsets])
            bookmarks.leave([*self.resumption, "--bookmark", place], is_exact=True)

    def _print(self, label: str, content: bytes) -> None:
        if content:
            lines = content.removesuffix(b"\n").split(b"\n")
            sys.stdout.buffer.write(
                b"".join(b"[%s] %s\n" % (label.encode(), line) for line in lines) if label else content
            )
            sys.stdout.buffer.flush()
            self.offsets[label], self.last_news = self.offsets.get(label, 0) + len(content), time.monotonic()
            self.leave_bookmark()


@command()
@click.argument("words", nargs=-1, required=True, metavar="JOB", shell_complete=complete_names)
@click.option("-f", "--follow", is_flag=True, help="Keep printing, across restarts, until the Job is over.")
@click.option("--rank", default="0", show_default=True, help="Whose output. `all` marks each line with its rank.")
@click.option("--attempt", type=int, help="Which attempt. Default: the latest.")
@click.option("-p", "--previous", is_flag=True, help="The attempt before the latest.")
@click.option("--tail", type=click.IntRange(min=0), help="Only this many last lines.")
@click.option("--runner", is_flag=True, help="What ctl's runner and srun said, instead of the program.")
@click.option("--bookmark", hidden=True)
@click.option("--wait", hidden=True, is_flag=True)
def logs(
    words: tuple[str, ...],
    follow: bool,
    rank: str,
    attempt: int | None,
    previous: bool,
    tail: int | None,
    runner: bool,
    bookmark: str | None,
    wait: bool,
) -> int:
    """Print the output of a Job, or of a run by its id."""
    if rank != "all" and not rank.removeprefix("-").isdecimal():
        raise click.UsageError(f'--rank is "{rank}"; it must be a number, or all')
    client = open_client()
    run = client.selector.one_run(*words)
    is_early = follow and attempt is None and not previous and not log_files.attempt_numbers(run)
    number = run.last_number + 1 if is_early else log_files.chosen_attempt(run, attempt, previous=previous)
    printer = Printer(run, number, rank, runner=runner)
    if tail is not None:
        printer.offsets = {label: log_files.start_of_tail(path, tail) for label, path in printer.paths.items()}
    if bookmark:
        run_id, printer.attempt, printer.offsets = json.loads(bookmark)
        printer.run = client.selector.one_run(run_id)
    if wait:
        return follow_to_the_end(client, words[0], None, printer)
    printer.resumption = ["logs", *words, "--rank", rank, *["--follow"] * follow, *["--runner"] * runner]
    printer.leave_bookmark()
    if not follow:
        printer.print_attempt(is_over=True)
        return 0
    while True:
        printer.catch_up(run)
        if run.phase in OVER:
            return 0
        time.sleep(poll_interval(time.monotonic() - printer.last_news, 2))
        client.driver.refresh(fresh_for=30)
        run = client.selector.one_run(*words)


def follow_to_the_end(client: LocalClient, name: str, timeout: float | None, printer: Printer | None = None) -> int:
    """Print a Job's output while reconciling, and return the exit code of `ctl wait`."""
    run, said = client.selector.one_run(name), ""
    earlier = max((each.number for each in run.attempts if each.generation < run.generation), default=0)
    shown = printer or Printer(run, earlier + 1)
    shown.resumption = ["logs", name, "--follow", "--wait"]
    shown.leave_bookmark()

    def is_done() -> bool:
        nonlocal run, said
        run = client.selector.one_run(name)
        if run.message not in ("", said) and not run.attempts and run.phase not in OVER:
            remark("note", f"{name} is {run.phase}: {(said := run.message)}")
        return progress.is_over(run) or bool(progress.failure(name, run))

    async def follow() -> bool:
        waiting = asyncio.create_task(client.driver.drive(is_done, timeout))
        while not waiting.done():
            await asyncio.wait([waiting], timeout=poll_interval(time.monotonic() - shown.last_news, 2))
            shown.catch_up(run)
        return waiting.result()

    try:
        is_in_time = asyncio.run(follow())
    except KeyboardInterrupt:
        remark("note", f"stopped following; it runs on, and ctl logs -f {run.job} takes it up again")
        return 130
    if not is_in_time:
        raise CtlError(f"timed out, waiting for {name} ({run.phase}); nothing was stopped")
    if failure := progress.failure(name, run):
        complain(failure)
    return int(bool(failure))
