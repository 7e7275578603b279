"""suspend, resume, retry, rerun and delete."""

import asyncio
from collections.abc import Callable

import click

from controller.apply.steering import Result, Steered, Steering
from controller.cli.common import command, open_client, remark, subjects
from controller.cli.reporting import follow_up
from controller.client.local import LocalClient
from controller.protocol.phases import Reason
from controller.views.selection import Subject

_REQUEUE_PATIENCE = 30.0
_all = click.option("--all", "everything", is_flag=True, help="Every Job and Sweep, or every one of the kind.")


def _steer(verb: Callable[[Steering, Subject], Result], words: tuple[str, ...], selector: str, everything: bool) -> int:
    client = open_client()
    return _report(client, client.steering.perform(verb, words, selector, everything))


def _report(client: LocalClient, steered: Steered) -> int:
    click.echo("\n".join(steered.lines))
    remark("note", *steered.notes)
    return follow_up(client, steered.names, steered.revision)


@command()
@subjects
@_all
def suspend(words: tuple[str, ...], selector: str, everything: bool) -> int:
    """Stop gracefully, and keep everything for `ctl resume`."""
    return _steer(Steering.suspend, words, selector, everything)


@command()
@subjects
@_all
def resume(words: tuple[str, ...], selector: str, everything: bool) -> int:
    """Continue what was suspended, from its newest checkpoint."""
    return _steer(Steering.resume, words, selector, everything)


@command()
@subjects
@_all
def retry(words: tuple[str, ...], selector: str, everything: bool) -> int:
    """Continue a failed or cancelled run, with fresh budgets, environment and code."""
    return _steer(Steering.retry, words, selector, everything)


@command()
@subjects
@_all
@click.option("--stale", is_flag=True, help="Only what is stale, in order; all of that if nothing is named.")
def rerun(words: tuple[str, ...], selector: str, everything: bool, stale: bool) -> int:
    """Start a new run in a new folder. The old one is stopped gracefully, and its files stay."""
    if stale:
        client = open_client(create=True)
        return _report(client, client.steering.rerun_stale(words, selector))
    return _steer(Steering.rerun, words, selector, everything)


@command()
@subjects
@_all
@click.option("--new-code", is_flag=True, help="Go on with a fresh snapshot and environment.")
def requeue(words: tuple[str, ...], selector: str, everything: bool, new_code: bool) -> int:
    """Stop gracefully, and continue the same run from its newest checkpoint.

    With no service, this waits up to 30 seconds for the program to save, so that it can submit the run again.
    """
    client = open_client()
    steered = client.steering.perform(
        Steering.renew_code if new_code else Steering.requeue, words, selector, everything
    )

    def has_stopped() -> bool:
        works = client.progress.reload(steered.names).values()
        return all(work.observed == work.generation and work.reason != Reason.STOPPING for work in works if work)

    if not client.driver.service():  # or nobody would submit it again
        asyncio.run(client.driver.drive(has_stopped, _REQUEUE_PATIENCE))
    return _report(client, steered)


@command()
@subjects
@_all
@click.option("--purge", is_flag=True, help="Also remove its run folders, so that the same spec would run anew.")
def delete(words: tuple[str, ...], selector: str, everything: bool, purge: bool) -> int:
    """Stop gracefully and forget. The files stay, and applying the same spec again takes them up."""
    return _steer(Steering.purge if purge else Steering.delete, words, selector, everything)
