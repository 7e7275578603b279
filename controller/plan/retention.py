"""When a run's folder goes."""

from controller.model.run import Run
from controller.protocol.phases import Phase, Reason


def collect_at(run: Run) -> float | None:
    """Return when the run's folder goes, or None for never.

    A cancelled or replaced run may yet be continued, so it stays.
    """
    if run.finished is None or run.collected or run.keep or run.submission or run.reason == Reason.FOLDER_TAKEN:
        return None
    if run.keep is False:
        return run.finished
    retain = run.definition.spec.retain
    after = {Phase.SUCCEEDED: retain.succeeded, Phase.FAILED: retain.failed}.get(run.phase)
    return None if after is None else run.finished + after
