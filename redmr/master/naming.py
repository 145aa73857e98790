"""From the winners' files to the names that they will have in the output, and the manifest that lists them."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from redmr.output.manifest import FORMAT_VERSION, Entry, Manifest, PendingCommit
from redmr.protocol.plan import Plan
from redmr.protocol.status import Status
from redmr.protocol.wire import Ended, Written
from redmr.store.workspace import Workspace


def pending_commit(plan: Plan, wins: list[Ended], status: Status) -> PendingCommit:
    entries, sources = [], {}
    for name, url, file in _named_files(plan, wins):
        entries.append(Entry(name=name, bytes=file.bytes, records=file.records))
        sources[name] = url.removeprefix(f"{plan.run.output}/")
    manifest = Manifest(
        manifest_version=FORMAT_VERSION,
        run=plan.run.id,
        format=plan.format,
        files=[entry for entry in entries if "/" not in entry.name],
        counters=status.counters,
        saved_status=msgspec.to_builtins(status),
        extras=[entry for entry in entries if "/" in entry.name],
        replaces=list(plan.replaces),
        outputs=[folder for folder in plan.compressions if folder],
    )
    return PendingCommit(manifest, sources)


def _named_files(plan: Plan, wins: list[Ended]) -> Iterator[tuple[str, str, Written]]:
    """Each file's name in the output, and where it is now."""
    space, run_id = Workspace(plan.run), plan.run.id
    parts: defaultdict[str, list[tuple[str, Written]]] = defaultdict(list)  # by folder
    written = [(win, file) for win in wins for file in win.report.files]
    for win, file in sorted(written, key=lambda both: both[1].step):
        if file.folder == "_files":  # each task has a folder, so that two may use one name
            task = win.attempt.task.for_step(file.step)
            yield f"_files/{task}-{run_id}/{file.name}", space.written(win, file), file
        else:
            parts[file.folder].append((space.written(win, file), file))
    for folder, files in parts.items():
        if len({file.schema for _, file in files}) > 1:
            from redmr.formats.unify_schemas import unify_parts  # only now does a master need Arrow

            files = unify_parts(files, plan.compressions.get(folder))
        start, digits = f"{folder}/part" if folder else plan.prefix, max(5, len(str(len(files) - 1)))
        for number, (url, file) in enumerate(files):
            yield f"{start}-{number:0{digits}}-{run_id}{file.name.removeprefix('part')}", url, file
