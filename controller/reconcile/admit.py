"""Turning wanted Jobs into runs. `apply` does it for the user's Jobs, and a pass for a sweep's."""

from collections.abc import Mapping, Sequence

from controller.model.run import Run
from controller.plan import edits
from controller.plan.edits import ContextMaker, DesiredJob, Edit, Effect
from controller.reconcile import folders
from controller.store.store import Store


def admit(
    store: Store,
    wanted: Sequence[DesiredJob],
    present: Mapping[str, Run],
    choice: str,
    context: ContextMaker,
    now: float,
) -> list[Edit]:
    """Return the edit for each wanted Job, and change nothing. `present` holds the current runs, by Job."""
    moving = [each for each in wanted if each.name not in present or not edits.same_work(present[each.name], each)]
    homes = dict(zip((each.name for each in moving), folders.find_homes(store, moving), strict=True))
    return [
        edits.replace(present.get(each.name), each, homes[each.name], choice, context, now)
        if each.name in homes
        else edits.revise(present[each.name], each, context)
        for each in wanted
    ]


def record_aliases(wanted: Sequence[DesiredJob], made: Sequence[Edit]) -> None:
    for each, edit in zip(wanted, made, strict=True):
        if edit.effect not in (Effect.NONE, Effect.IN_PLACE, Effect.MOVED, Effect.UPDATED, Effect.HELD):
            folders.point_to(each, edit.run)
