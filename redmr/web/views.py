"""What each page shows, as plain data for a template or for JSON."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redmr.errors import JobError, RedmrError
from redmr.formats.pieces import SPLITS_PER_PAGE, StoredSplit
from redmr.ledger.fleet import Fleet
from redmr.ledger.job import Ledger
from redmr.protocol.ids import StageId, TaskId
from redmr.protocol.status import Status
from redmr.protocol.wire import Attempt, Ended, Ending, Running
from redmr.store import workspace
from redmr.store.logs import LogReader
from redmr.store.workspace import Workspace
from redmr.web.history import Bar, HistorySummary

View = dict[str, Any]

_CACHED_JOBS = 8
_HISTORY_PAGE = 2000
_PAGES_PER_VIEW = 10  # a large job's history is taken in over a few refreshes
_MAX_ROWS = 48
_MAX_COLUMNS = 120


class Views:
    def __init__(self, fleet: Fleet, explain: Callable[[Status, str], str], logs: LogReader | None = None) -> None:
        """`explain` puts a failure into words, given the job's status and its queue."""
        self.fleet, self._explain, self._logs = fleet, explain, logs or LogReader()
        self._digests: OrderedDict[str, HistorySummary] = OrderedDict()
        self._lock = threading.Lock()

    def overview(self) -> View:
        workers = [{"info": worker, "alive": alive} for worker, alive in self.fleet.workers()]
        return {"jobs": self.fleet.statuses(), "workers": workers, "demand": self.fleet.demand()}

    def job(self, job_id: str, whole: bool = False) -> View:
        with self._lock:
            ledger, status, digest, caught_up = self._read(job_id, whole)
            running = ledger.running()
            now = self.fleet.now() if status.state == "running" else status.updated
            self._logs.read_skewed(status)
            ended = [*digest.notable, *digest.logged, *digest.recent]
            attempts = [_attempt(each, now) for each in running[:_MAX_ROWS]]
            attempts += [_attempt(each, now) for each in sorted(ended, key=_worth_a_look)]
            return {
                "status": status,
                "caught_up": caught_up,
                "time_left": status.time_left,
                "explanation": self._explain(status, ledger.queue) if status.failure else None,
                "warnings": self._logs.skew_warnings(status),
                "rates": _rates(digest, now - status.started),
                "timeline": _timeline(digest, running, status.started, now),
                "partitions": _partitions(digest, running, status),
                "workers": self._workers(ledger, digest, running, status),
                "attempts": attempts,
            }

    def task(self, job_id: str, task_id: str) -> View:
        task = TaskId.parse(task_id)
        with self._lock:
            ledger, status, digest, _ = self._read(job_id, whole=True)
            positions = list(digest.positions.get(task, ())) if task else []
        found: list[Ended | Running] = [entry for position in positions for entry in ledger.history(position, 1)]
        found += [each for each in ledger.running() if each.attempt.task == task]
        if not (task and found):
            raise JobError(f"job {job_id} has no attempt of {task_id}")
        attempts = [self.with_log(status, _attempt(each, self.fleet.now())) for each in found]
        return {"status": status, "task": task_id, "split": split_of(status, task), "attempts": attempts}

    def with_log(self, status: Status, attempt: View) -> View:
        return attempt | {"log": self._logs.read(Workspace.of(status), attempt["name"]) if attempt["logged"] else None}

    def _read(self, job_id: str, whole: bool) -> tuple[Ledger, Status, HistorySummary, bool]:
        ledger = self.fleet.find(job_id)
        if not (status := ledger.status()):
            raise JobError(f"job {job_id} has expired")
        self._digests[job_id] = digest = self._digests.pop(job_id, None) or HistorySummary(status)
        while len(self._digests) > _CACHED_JOBS:
            self._digests.popitem(last=False)
        stop = digest.cursor + _HISTORY_PAGE * _PAGES_PER_VIEW
        while whole or digest.cursor < stop:
            history = ledger.history(digest.cursor, _HISTORY_PAGE)
            for ended in history:
                digest.add(ended)
            if len(history) < _HISTORY_PAGE:
                return ledger, status, digest, True
        return ledger, status, digest, False

    def _workers(self, ledger: Ledger, digest: HistorySummary, running: list[Running], status: Status) -> list[View]:
        known = {info.name: alive for info, alive in Fleet(ledger.redis, ledger.prefix, ledger.queue).workers()}
        holding = defaultdict(list)
        for each in running:
            holding[each.attempt.worker].append(str(each.attempt.task))
        workers = []
        for name in sorted({worker for worker, _ in digest.rows} | holding.keys()):
            lost = [str(attempt.task) for attempt in digest.lost.get(name, ())]
            state = "alive" if known.get(name) else "failed" if lost or name in known else "left"
            state = "set aside" if name in status.set_aside else state
            row = {"name": name, "state": state, "won": digest.wins.get(name, 0), "running": holding[name]}
            workers.append(row | {"lost": lost[-20:], "why": status.set_aside.get(name)})
        return sorted(workers, key=lambda row: row["state"] in ("alive", "left"))[: 4 * _MAX_ROWS]


def _worth_a_look(ended: Ended) -> tuple[bool, bool, float]:
    return ended.outcome.result is Ending.DONE and ended.attempt.offer.number == 1, not ended.outcome.logged, -ended.at


def _attempt(entry: Ended | Running, now: float) -> View:
    attempt = entry.attempt
    view: View = {
        "name": str(attempt.id),
        "task": str(attempt.task),
        "number": attempt.offer.number,
        "worker": attempt.worker,
    }
    view["backup"] = attempt.offer.backup
    if isinstance(entry, Running):
        reason = f"{entry.progress.fraction:.0%}" if entry.progress else "its lease has expired"
        size = entry.progress.bytes_in if entry.progress else 0
        return view | {
            "result": "running",
            "reason": reason,
            "seconds": now - attempt.started,
            "bytes": size,
            "logged": True,
        }
    outcome = entry.outcome
    view |= {"result": outcome.result.value, "reason": outcome.reason, "seconds": entry.at - attempt.started}
    return view | {"bytes": outcome.report.bytes_in if outcome.report else 0, "logged": outcome.logged}


def _rates(digest: HistorySummary, elapsed: float) -> list[View]:
    count = max(int(elapsed / digest.bin_seconds) + 1, 2)
    rates = []
    for name, bins in digest.bytes.items():
        group = -(-count // _MAX_COLUMNS)
        values = [sum(bins[at : at + group]) / digest.bin_seconds / group for at in range(0, count, group)]
        rates.append({"name": name, "bytes_per_second": values, "seconds_each": digest.bin_seconds * group})
    return rates


def _timeline(digest: HistorySummary, running: list[Running], started: float, now: float) -> View:
    rows = {place: list(bars) for place, bars in digest.rows.items()}
    for each in running:
        rows.setdefault((each.attempt.worker, each.attempt.slot), []).append(Bar(each.attempt, now, "running"))
    backed_up = digest.backed_up | {each.attempt.task for each in running if each.attempt.offer.backup}
    troubled_first = sorted(rows, key=lambda place: all(bar.is_plain or bar.result == "running" for bar in rows[place]))
    shown = [
        {"worker": worker, "slot": slot, "bars": [_bar(bar, started, backed_up) for bar in rows[worker, slot]]}
        for worker, slot in sorted(troubled_first[:_MAX_ROWS])
    ]
    return {"seconds": max(now - started, 1e-3), "rows": shown, "hidden_rows": len(rows) - len(shown)}


def _bar(bar: Bar, started: float, backed_up: set[TaskId]) -> View:
    attempt: Attempt = bar.attempt
    if bar.result not in (Ending.DONE, Ending.STOPPED, "running"):
        look = "failed"
    elif attempt.task in backed_up:
        look = "backup" if attempt.offer.backup else "straggler"
    else:
        look = "stopped" if bar.result == Ending.STOPPED else attempt.task.kind
    times = {"start": attempt.started - started, "end": bar.end - started}
    return {"task": str(attempt.task), "look": look, "result": str(bar.result), "count": bar.count, **times}


def _partitions(digest: HistorySummary, running: list[Running], status: Status) -> list[View]:
    charts = []
    for phase in status.phases:
        if phase.kind != "reduce" or phase.total < 2:
            continue
        stage, sizes = StageId("reduce", phase.step), dict(digest.partitions.get(phase.step, {}))
        for each in running:
            if each.progress and phase.has(each.attempt.task):
                sizes.setdefault(each.attempt.task.index, each.progress.bytes_in)
        group = -(-phase.total // _MAX_COLUMNS)
        # Where one column stands for several partitions, it shows the largest.
        largest = [
            max(range(at, min(at + group, phase.total)), key=lambda n: sizes.get(n, 0))
            for at in range(0, phase.total, group)
        ]
        if any(sizes.values()):
            charts.append(
                {
                    "step": phase.step,
                    "columns": [{"task": str(stage.task(n)), "bytes": sizes.get(n, 0)} for n in largest],
                }
            )
    return charts


def split_of(status: Status, task: TaskId) -> list[View]:
    """The files that a task reads, while the job's work files last."""
    space = Workspace.of(status)
    with suppress(RedmrError, OSError):
        plan = space.read_plan() if task.kind == "map" else None
        if plan and (split := plan.stage(task.stage).split_of(task.index)) is not None:
            page, index = divmod(split, SPLITS_PER_PAGE)
            if splits := workspace.load(space.splits(page), list[StoredSplit]):
                return [
                    {"file": each.file.url, "start": each.start, "end": each.start + each.size}
                    for each in splits[index].pieces
                ]
    return []
