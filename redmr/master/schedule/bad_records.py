"""When skipped records, taken over the whole job, must fail it."""

from redmr import settings
from redmr.master.schedule.retries import too_many_bad_records
from redmr.master.schedule.state import JobState, StageState
from redmr.protocol.status import Failure


def verdict(state: JobState) -> Failure | None:
    if not (last := state.last_skipper):
        return None
    if state.skipped > state.limits.skip_bad_records:
        return Failure(too_many_bad_records(state.limits), str(last.attempt.task), str(last.attempt.id), skippable=True)
    return next(filter(None, map(_skipped_everything, state.stages)), None)


def _skipped_everything(stage: StageState) -> Failure | None:
    """A function that fails on every record has a mistake in it, however many bad records are allowed."""
    for counters in stage.counters.values() if stage.complete and stage.totals["skipped"] else ():
        read = counters["map.input_records"] or counters["reduce.input_groups"]
        if counters["skipped_records"] >= max(read, settings.FEWEST_TO_BLAME_CODE):
            attempt = next(win.attempt for win in stage.wins() if win.report.skipped)
            reason = f"skipped its records, and all {read:,} of its phase failed, so the fault is the code's"
            return Failure(f"{reason}; see `redmr logs`", str(attempt.task), str(attempt.id))
    return None
