"""Reading what a job's attempts printed, and how they failed."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from redmr.errors import RedmrError
from redmr.protocol.log import CRASH_DUMP, AttemptLog
from redmr.protocol.status import Status
from redmr.protocol.wire import Ended
from redmr.store.workspace import Workspace

_ECHOED_LINES = 20
_LOGS_TO_ECHO = 50  # how many are read in search of those lines
_MOST_LOGS = 1000
_NO_MORE_LINES = "(and so on: `redmr logs` has the rest while the job runs, if it fails, or with --store)"


class LogReader:
    """Reads attempts' logs and keeps them in memory, since a job that succeeds deletes them from the store.

    `echo` is given the first lines that tasks print. `keep` is how many logs to read as their attempts end.
    """

    def __init__(self, echo: Callable[[str], None] | None = None, keep: int = 0) -> None:
        self._logs: dict[str, AttemptLog] = {}
        self._echo = echo or (lambda line: None)
        self._keep, self._lines_left = keep, _ECHOED_LINES if echo else 0

    def read_ended(self, space: Workspace, history: Iterable[Ended]) -> None:
        for entry in history:
            wanted = len(self._logs) < max(self._keep, _LOGS_TO_ECHO if self._lines_left else 0)
            if entry.outcome.logged and wanted and (log := self.read(space, str(entry.attempt.id))):
                lines = log.stdout.splitlines() + log.stderr.partition(CRASH_DUMP)[0].splitlines()
                for line in lines[: self._lines_left]:
                    self._lines_left -= 1
                    self._echo(f"{entry.attempt.task}| {line[:500]}")
                    if not self._lines_left:
                        self._echo(_NO_MORE_LINES)

    def read_skewed(self, status: Status) -> None:
        """Read the logs that name the hot keys, for `skew_warnings`."""
        for skew in status.skew:
            self.read(Workspace.of(status), skew.attempt)

    def read(self, space: Workspace, attempt: str) -> AttemptLog | None:
        with suppress(RedmrError, OSError):
            if log := space.read_log(attempt):
                self._logs[attempt] = log
                if len(self._logs) > _MOST_LOGS:  # the status page reads them for as long as it runs
                    self._logs.pop(next(iter(self._logs)), None)
        return self._logs.get(attempt)

    def skew_warnings(self, status: Status) -> list[str]:
        warnings = []
        for skew in status.skew:
            log = self._logs.get(skew.attempt)
            keys = " and ".join(f"{key} ({share:.0%})" for key, share in log.hot_keys) if log else ""
            cause = f", much of it under {keys}" if keys else ""
            advice = "a combiner or a finer key would spread it"
            warnings.append(
                f"{skew.task} has {skew.times_others:,.0f}× the input of the other reducers{cause}; {advice}"
            )
        return warnings
