"""Publishing where folders cannot be exchanged: S3, NFS, a mount point.

A run enters itself in the record as pending, withdraws `_SUCCESS`, moves its parts in, and swaps the record again. That
second swap is the commit. Then the old parts go and `_SUCCESS` returns, which anyone can see to.
"""

import secrets
from collections.abc import Callable

from redmr import store
from redmr.errors import JobFailed
from redmr.output import exchange, manifest
from redmr.output.manifest import FORMAT_VERSION, Manifest, PendingCommit, Record
from redmr.output.placing import place, remove_names
from redmr.protocol.plan import Run
from redmr.store import drafts
from redmr.store.workspace import WORK, Workspace


def publish(space: Workspace, pending: PendingCommit, may_commit: Callable[[], bool], placed: set[str]) -> bool:
    """One try. `placed` remembers the moves from one to the next, since on S3 each is a copy."""
    output, files = space.run.output, store.at(space.run.output)
    record, version = manifest.read_record(output)
    if not (record and record.pending):
        if not (version := _swap(output, version, manifest.read(output), pending)):
            return False
    elif record.pending.manifest.run == space.run.id:
        pending = record.pending  # so that all of a run's masters publish the same
    elif _holds_permit(output, record.pending):
        raise JobFailed(f"job {record.pending.manifest.run} began to publish to {output} first")
    else:
        settle(output)
        return False
    # From here on nobody else exchanges the folder or brings _SUCCESS back.
    exchange.cancel(output)
    drafts.cancel(files, space.root)
    if not may_commit():
        return False
    files.remove([f"{output}/{manifest.NAME}"])

    def move(source: str, target: str) -> None:
        if target not in placed:
            files.move(source, target)
            placed.add(target)

    place(pending, output, output, move)
    return bool(_swap(output, version, pending.manifest, None))


def settle(output: str) -> None:
    """Undo what a fenced run began, or finish what a commit left to do. A run that may still commit is left alone."""
    while True:
        record, version = manifest.read_record(output)
        if not record or (record.pending and _holds_permit(output, record.pending)):
            return
        if record.pending:
            _undo(output, record.pending, record, version)
        elif not record.committed or _restore_success(output, record.committed, version):
            drafts.cancel(store.at(output), f"{output}/{WORK}")
            return


def _undo(output: str, pending: PendingCommit, record: Record, version: str | None) -> None:
    # The run's masters hold the present version. With a new one, none of them can commit.
    if not (version := _swap(output, version, record.committed, pending)):
        return
    current = manifest.read(output)
    remove_names(output, pending.sources.values())  # first, so that a late move finds nothing
    # The entry may be that of a late master, whose run has committed through another.
    remove_names(output, pending.sources.keys() - (current.names if current else ()))
    _swap(output, version, current, None)


def _restore_success(output: str, committed: Manifest, version: str | None) -> bool:
    files, url = store.at(output), f"{output}/{manifest.NAME}"
    if files.stat(url):
        return True
    remove_names(output, committed.replaces)
    content = manifest.encode(committed)
    return drafts.write_if(files, url, content, f"{output}/{WORK}", lambda: manifest.read_record(output)[1] == version)


def _holds_permit(output: str, pending: PendingCommit) -> bool:
    return Workspace(Run(id=pending.manifest.run, output=output)).has_permit()


def _swap(output: str, version: str | None, committed: Manifest | None, pending: PendingCommit | None) -> str | None:
    content = manifest.encode(
        Record(manifest_version=FORMAT_VERSION, nonce=secrets.token_hex(8), committed=committed, pending=pending)
    )
    return store.at(output).swap(f"{output}/{manifest.RECORD}", content, version, f"{output}/{WORK}")
