"""What a failed attempt costs its task, and when the job gives up."""

import math
from dataclasses import dataclass, field

from redmr import settings
from redmr.messages import Ended, Limits, Result
from redmr.status import Failure
from redmr.units import plural


@dataclass(slots=True)
class Troubles:
    """All that has gone wrong for one task."""

    failures: list[Ended] = field(default_factory=list)  # those that count against max_attempts
    lost: list[Ended] = field(default_factory=list)
    files_lost: int = 0
    careful: bool = False
    suspects: set[int] = field(default_factory=set)
    condemned: set[int] = field(default_factory=set)
    outage: tuple[float, float] | None = None  # when the store was first and last found away
    shunned: set[str] = field(default_factory=set)  # workers on which it failed
    not_before: float = 0.0
    anywhere_after: float = math.inf

    def record(self, ended: Ended, limits: Limits) -> bool:
        """Take in a failure. Returns whether it might be the worker's fault."""
        outcome = ended.outcome
        if outcome.result is Result.LOST:
            self.lost.append(ended)
            self.careful |= len(self.lost) > 1  # if it goes on, the message can then name the record
            return False
        if outcome.unplaced:
            self.careful = True
            return False
        if outcome.records and self._may_skip(ended, limits):
            return False
        self.shunned.add(ended.attempt.worker)
        unfit = outcome.result is Result.SURROUNDINGS
        self.anywhere_after = math.inf if unfit else ended.at + settings.WAIT_FOR_OTHERS
        if outcome.result is Result.OUTAGE:
            recent = self.outage and ended.attempt.started - self.outage[1] < settings.OUTAGE_PATIENCE
            self.outage = (self.outage[0] if self.outage and recent else ended.at, ended.at)
            self.not_before = ended.at + settings.OUTAGE_BACKOFF
            if ended.at - self.outage[0] < settings.OUTAGE_PATIENCE:
                return True
        self.failures.append(ended)
        return True

    def _may_skip(self, ended: Ended, limits: Limits) -> bool:
        records = set(ended.outcome.records)
        if len(self.suspects | records) > limits.skip_bad_records or records <= self.condemned:
            return False
        if ended.outcome.result is Result.CRASH:
            self.condemned |= records & self.suspects
        self.suspects |= records
        return True

    def verdict(self, task: str, limits: Limits, excused: set[str]) -> Failure | None:
        """Why the job must fail, if it must. Failures on the `excused` workers are held against those instead."""
        counted = [failure for failure in self.failures if failure.attempt.worker not in excused]
        if len(counted) >= limits.max_attempts:
            last = counted[-1]
            reason = f"failed {plural(len(counted), 'time')}, last on {last.attempt.worker}: {last.outcome.reason}"
            if last.outcome.records and limits.skip_bad_records:
                reason = too_many_bad_records(limits)
            return Failure(reason, task, _log_of(last), skippable=bool(last.outcome.records))
        if len(self.lost) >= settings.MAX_LOST:
            reason = (
                f"lost its worker {len(self.lost)} times, so it seems to be what kills them; "
                "the usual cause is running out of memory"
            )
            return Failure(reason, task, _log_of(self.lost[-1]))
        if self.files_lost >= settings.MAX_LOST:
            return Failure(f"wrote its file {self.files_lost} times, and each was missing or corrupt when read", task)
        return None


def too_many_bad_records(limits: Limits) -> str:
    return f"found more bad records than `skip_bad_records: {limits.skip_bad_records}` allows the job"


def _log_of(ended: Ended) -> str | None:
    return ended.attempt.name if ended.outcome.logged else None
