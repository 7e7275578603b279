"""When a run's folder goes."""

from controller.model.run import Phase, Run
from controller.model.units import parse_duration


def collect_at(run: Run) -> float | None:
    """Only a run that succeeded or failed expires. One that was cancelled or replaced may yet be continued."""
    if run.finished is None or run.collected or run.keep or run.submission or run.reason == "FolderTaken":
        return None
    if run.keep is False:
        return run.finished
    retain = run.definition.spec.get("retain", {})
    after = retain.get({Phase.SUCCEEDED: "succeeded", Phase.FAILED: "failed"}.get(run.phase))
    return None if after is None else run.finished + parse_duration(after)
