"""A committed output."""

from collections.abc import Iterator
from typing import Any

from redmr import store
from redmr.client.explain import explain
from redmr.errors import JobError, JobFailed
from redmr.job.options import SessionOptions
from redmr.output import commit, manifest
from redmr.protocol.status import Status


class Result:
    """What a job that succeeded left: `files`, `counters`, `status`, and `pairs()`."""

    def __init__(self, status: Status, options: SessionOptions | None = None) -> None:
        if status.state != "succeeded":
            raise JobFailed(explain(status, options=options), status)
        self.status, self.id, self.output, self.counters = status, status.id, status.output, status.counters
        found = commit.read_settled(status.output)
        self._manifest = found if found and found.includes(status.id) else None

    @property
    def files(self) -> list[str]:
        """The paths or URLs of the parts that this job wrote, in partition order."""
        return [f"{self.output}/{entry.name}" for entry in self._entries()]

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        """The pairs, as far as the format keeps them: exactly for `pairs`, as strings for `tsv` and `csv`."""
        from redmr.client.parts import parts_of

        for part in parts_of(self.output, self._committed(), self._entries()):
            yield from part.pairs()

    def _entries(self) -> list[manifest.Entry]:
        found = self._committed()
        return [entry for entry in found.files if (entry.run or found.run) == self.id]

    def _committed(self) -> manifest.Manifest:
        if not self._manifest:
            raise JobError(f"{store.shown(self.output)} no longer holds the output of job {self.id}")
        return self._manifest

    def __repr__(self) -> str:
        return f"<redmr.Result of job {self.id}: {self.counters['output.records']:,} pairs in {self.output}>"
