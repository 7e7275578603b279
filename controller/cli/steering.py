"""suspend, resume, retry, rerun and delete."""

from collections.abc import Callable

import click

from controller.apply.applier import apply_lock
from controller.apply.steering import Operator, Result, perform
from controller.cli.common import command, open_store, remark, subjects
from controller.cli.reporting import follow_up
from controller.reconcile import driver
from controller.views.selection import Subject, reference, select_some

_all = click.option("--all", "everything", is_flag=True, help="Every Job and Sweep, or every one of the kind.")


def _steer(
    operation: Callable[[Operator, Subject], Result], words: tuple[str, ...], selector: str, everything: bool
) -> int:
    store = open_store()
    driver.refresh(store, fresh_for=0)
    chosen = select_some(store, words, selector, everything).subjects
    with apply_lock(store):
        lines, notes, revision = perform(store, chosen, operation)
    click.echo("\n".join(lines))
    remark("note", *notes)
    return follow_up(store, [reference(each) for each in chosen], revision)


@command()
@subjects
@_all
def suspend(words: tuple[str, ...], selector: str, everything: bool) -> int:
    """Stop gracefully, and keep everything for `ctl resume`."""
    return _steer(Operator.suspend, words, selector, everything)


@command()
@subjects
@_all
def resume(words: tuple[str, ...], selector: str, everything: bool) -> int:
    """Continue what was suspended, from its newest checkpoint."""
    return _steer(Operator.resume, words, selector, everything)


@command()
@subjects
@_all
def retry(words: tuple[str, ...], selector: str, everything: bool) -> int:
    """Continue a failed or cancelled run, with fresh budgets, environment and code."""
    return _steer(Operator.retry, words, selector, everything)


@command()
@subjects
@_all
def rerun(words: tuple[str, ...], selector: str, everything: bool) -> int:
    """Start a new run in a new folder. The old one is stopped gracefully, and its files stay."""
    return _steer(Operator.rerun, words, selector, everything)


@command()
@subjects
@_all
@click.option("--purge", is_flag=True, help="Also remove its run folders, so that the same spec would run anew.")
def delete(words: tuple[str, ...], selector: str, everything: bool, purge: bool) -> int:
    """Stop gracefully and forget. The files stay, and applying the same spec again takes them up."""
    return _steer(Operator.purge if purge else Operator.delete, words, selector, everything)
