"""Events tell what changed between two states of a run. They are never the cause of anything."""

from collections.abc import Iterator

from controller.model.run import Event, Role, Run
from controller.model.sweep import Sweep
from controller.plan import reasons
from controller.protocol.phases import OVER, Phase, Reason
from controller.protocol.records import ERRORS, Attempt, Outcome


def run_events(before: Run, after: Run, now: float) -> Iterator[Event]:
    def event(reason: str, message: str, *, warning: bool = False, time: float | None = None) -> Event:
        return Event(time or now, "job", after.job, reason, message, after.sweep, warning)

    old, new = before.submission, after.submission
    if new and new.job_id and after.role is not Role.TRIAL:  # a sweep tells of whole arrays
        if not old or (old.token, old.job_id) != (new.token, new.job_id):
            yield event(
                "Submitted" if old and old.token == new.token else "Adopted", f"as job {new.job_id}", time=new.time
            )
        if new.stop_time is not None and not (old and old.stop_time is not None):
            yield event(Reason.STOPPING, f"job {new.job_id}")
        if (not old or old.reason != new.reason) and reasons.never_starts(new.reason) and not after.awaits_edit:
            yield event(new.reason, after.message, warning=True)
    if after.attempts is not before.attempts:
        known = {attempt.number: attempt for attempt in before.attempts}
        for attempt in after.attempts:
            for reason, message, warning, time in _news(known.get(attempt.number), attempt):
                yield event(reason, message, warning=warning, time=time)
    for failure in after.false_starts[len(before.false_starts) :]:
        yield event(Reason.LAUNCH_FAILURE, failure.message, warning=True)
    if (
        after.phase is not before.phase
        and after.current
        and (after.phase in OVER or (after.phase is Phase.SUSPENDED and not after.held))
    ):
        yield event(after.phase, after.message, warning=after.phase is Phase.FAILED)


def sweep_events(before: Sweep, after: Sweep, now: float) -> Iterator[Event]:
    if after.phase is not before.phase and after.phase in OVER:
        yield Event.about(now, "sweep", after.name, after.phase, after.message, warning=after.phase is Phase.FAILED)


def _news(old: Attempt | None, new: Attempt) -> Iterator[tuple[str, str, bool, float | None]]:
    if old is None:
        where = f" on {','.join(new.nodes[:4])}{',...' if len(new.nodes) > 4 else ''}" if new.nodes else ""
        resumed = f", from {new.checkpoint.rpartition('/')[2]}" if new.checkpoint else ""
        yield (
            "Started" if new.number == 1 else "Restarted",
            f"attempt {new.number}{where}{resumed}",
            False,
            new.start_time,
        )
    for warning in new.warnings[len(old.warnings) if old else 0 :]:
        yield "Warning", warning, True, None
    if new.outcome and (old is None or old.outcome is not new.outcome):
        detail = (
            f": {new.message}" if new.outcome in (*ERRORS, Outcome.UNFINISHED, Outcome.LOST) or new.failed_node else ""
        )
        if new.outcome not in (Outcome.SUCCEEDED, Outcome.CANCELLED):
            yield (
                str(new.outcome),
                f"attempt {new.number}{detail}",
                new.outcome is not Outcome.STOPPED,
                new.end_time,
            )
        for path in new.foreign_init_files:
            yield (
                "InitFile",
                f"the program named its own init file, {path}, which is left in place",
                False,
                new.end_time,
            )
