"""Following a job from outside: what its tasks print, and why it failed."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from redmr.errors import RedmrError
from redmr.protocol.log import CRASH_DUMP, AttemptLog
from redmr.protocol.status import Status
from redmr.protocol.wire import Ended
from redmr.store.workspace import Workspace

_FIRST_LINES = 20
_MOST_LOGS = 1000


class Watcher:
    """Reads logs as their attempts end, since a job that succeeds deletes them."""

    def __init__(self, say: Callable[[str], None] | None = None, keep: int = 0) -> None:
        self.logs: dict[str, AttemptLog] = {}
        self.say = say or (lambda line: None)
        self._keep, self._lines_left = keep, _FIRST_LINES if say else 0

    def ended(self, space: Workspace, history: Iterable[Ended]) -> None:
        for entry in history:
            wanted = len(self.logs) < max(self._keep, 50 if self._lines_left else 0)
            if entry.outcome.logged and wanted and (log := self.read(space, entry.attempt.name)):
                for line in (log.stdout.splitlines() + log.stderr.partition(CRASH_DUMP)[0].splitlines())[
                    : self._lines_left
                ]:
                    self._lines_left -= 1
                    self.say(f"{entry.attempt.task}| {line[:500]}")
                    if not self._lines_left:
                        self.say(
                            "(and so on: `redmr logs` has the rest while the job runs, if it fails, or with --store)"
                        )

    def closing(self, status: Status) -> None:
        for skew in status.skew:
            self.read(Workspace.of(status), skew.attempt)

    def read(self, space: Workspace, attempt: str) -> AttemptLog | None:
        with suppress(RedmrError, OSError):
            if log := space.read_log(attempt):
                self.logs[attempt] = log
                if len(self.logs) > _MOST_LOGS:  # the status page reads them for as long as it runs
                    self.logs.pop(next(iter(self.logs)), None)
        return self.logs.get(attempt)

    def skew_warnings(self, status: Status) -> list[str]:
        warnings = []
        for skew in status.skew:
            log = self.logs.get(skew.attempt)
            keys = " and ".join(f"{key} ({share:.0%})" for key, share in log.hot_keys) if log else ""
            cause = f", much of it under {keys}" if keys else ""
            advice = "a combiner or a finer key would spread it"
            warnings.append(
                f"{skew.task} has {skew.times_others:,.0f}× the input of the other reducers{cause}; {advice}"
            )
        return warnings
