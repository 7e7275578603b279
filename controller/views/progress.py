"""Whether work is done, and what it will need a controller for."""

from collections.abc import Iterator, Sequence

from controller.model import resolve
from controller.model.run import OVER, Phase, Run
from controller.model.sweep import Sweep
from controller.store.store import Store
from controller.views.selection import reference

Work = Run | Sweep


def reload(store: Store, references: Sequence[str]) -> dict[str, Work | None]:
    """None for one that has been deleted."""
    names = [each.partition("/")[2] for each in references]
    with store.reading():
        runs = store.runs.current(names)
        return {
            each: store.sweeps.get(name) if each.startswith("sweep/") else runs.get(name)
            for each, name in zip(references, names, strict=True)
        }


def is_over(work: Work) -> bool:
    return work.phase in OVER and work.observed == work.generation


def failure(name: str, work: Work | None) -> str:
    """Why waiting for it is in vain, if it is."""
    if work is None:
        return f"{name} was deleted"
    if (is_over(work) and work.phase is not Phase.SUCCEEDED) or work.reason.startswith("Dependency"):
        return f"{name} is {work.phase}: {work.message or work.reason}"
    return ""


def rejections(store: Store, works: Sequence[Work]) -> Iterator[str]:
    for work in works:
        runs = [work] if isinstance(work, Run) else store.runs.failed_in(work.name)
        if rejected := [run for run in runs if run.reason in ("Rejected", "FolderTaken")]:
            count = f" ({len(rejected)} of its Jobs)" if isinstance(work, Sweep) else ""
            yield f"{reference(work)}{count}: {rejected[0].message}"


def needs_controller(store: Store, work: Work) -> list[str]:
    """What will not happen by itself, with no service."""
    definition = work.definition if isinstance(work, Run) else work.trial
    policy, retain = resolve.policy(definition), definition.spec.get("retain", {})
    is_live = work.phase not in OVER and work.phase is not Phase.SUSPENDED
    waiting = work.phase is Phase.PENDING if isinstance(work, Run) else store.runs.counts(work.name)[Phase.PENDING]
    spec = definition.spec if isinstance(work, Run) else work.spec
    needs = {
        "be submitted": waiting,
        "start again once it has stopped": work.reason == "Stopping" and not work.suspended,
        "restart after an error": policy.errors != 0 or any(rule.action == "Restart" for rule in policy.rules),
        "restart after an interruption": not policy.requeue,
        "choose its next trials": isinstance(work, Sweep)
        and (work.search["method"] == "tpe" or work.search.get("patience")),
        "promote its winner": spec.get("promote") is not None,
        "send notifications": definition.spec.get("notify") or (isinstance(work, Sweep) and work.notify),
        "be collected": "succeeded" in retain or "failed" in retain or (isinstance(work, Sweep) and spec.get("retain")),
    }
    return [need for need, holds in needs.items() if holds and is_live]
