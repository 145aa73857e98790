"""A committed output."""

from collections.abc import Iterator
from typing import Any

from redmr import store
from redmr.client.explain import explain
from redmr.errors import JobError, JobFailed
from redmr.formats.registry import output_format
from redmr.job.options import SessionOptions
from redmr.output import manifest
from redmr.protocol.status import Status


class Result:
    """What a job that succeeded left: `files`, `counters`, `status`, and `pairs()`."""

    def __init__(self, status: Status, options: SessionOptions | None = None) -> None:
        if status.state != "succeeded":
            raise JobFailed(explain(status, options=options), status)
        self.status, self.id, self.output, self.counters = status, status.id, status.output, status.counters
        found = manifest.read(status.output)
        self._manifest = found if found and found.run == status.id else None

    @property
    def files(self) -> list[str]:
        """The parts' paths or URLs, in partition order."""
        return [f"{self.output}/{entry.name}" for entry in self._committed().files]

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        """The pairs, as far as the format keeps them: exactly for `pairs`, as strings for `tsv` and `csv`."""
        from redmr.formats.pieces import whole

        format = output_format(self._committed().format)
        for url in self.files:
            yield from format.writer().read_back(whole(url, format.name))

    def _committed(self) -> manifest.Manifest:
        if not self._manifest:
            raise JobError(f"{store.shown(self.output)} no longer holds the output of job {self.id}")
        return self._manifest

    def __repr__(self) -> str:
        return f"<redmr.Result of job {self.id}: {self.counters['output.records']:,} pairs in {self.output}>"
