"""One job in Redis, as its submitter, its workers and its onlookers use it. For its master, see `master_lease`."""

import secrets
from enum import StrEnum
from typing import Any

import msgspec
import redis

from redmr import settings
from redmr.ledger.keys import Keys
from redmr.ledger.scripts import call
from redmr.protocol.instructions import ready_lists_of
from redmr.protocol.plan import Run
from redmr.protocol.status import Status
from redmr.protocol.wire import Attempt, Ended, Outcome, Progress, Running, WorkerInfo

LEASE_MS = round(settings.LEASE * 1000)
MASTER_LEASE_MS = round(settings.MASTER_LEASE * 1000)
_STALLED_AFTER = 2 * settings.RENEW_EVERY  # by then a worker that is getting on would have renewed a lease

encode = msgspec.json.encode
decode_history = msgspec.json.Decoder(list[Ended]).decode
_decode_attempt = msgspec.json.Decoder(Attempt).decode


class Commit(StrEnum):
    WON = "won"
    RECORDED = "recorded"
    REFUSED = "refused"


class NoTask(StrEnum):
    IDLE = "idle"
    ASIDE = "aside"
    ENDED = "ended"


def new_token() -> str:
    """Random, since a counter would repeat after Redis was rolled back."""
    return secrets.token_hex(6)


class Ledger:
    def __init__(self, connection: redis.Redis, prefix: str, queue: str, job_id: str) -> None:
        self.redis, self.prefix, self.queue, self.id = connection, prefix, queue, job_id
        self.keys = Keys(prefix, queue, job_id)

    def call(self, script: str, *arguments: Any, token: str = "") -> Any:
        return call(self.redis, script, self.keys, *arguments, token=token)

    # --- The submitter and onlookers

    def create(self, run: Run, status: Status, need: int, master: str = "", private: bool = False) -> None:
        fields = encode(run), encode(status), self.queue, settings.PROTOCOL, int(private)
        self.call("create", self.id, *fields, min(need, settings.MAX_DEMAND), master, MASTER_LEASE_MS)

    def cancel(self) -> None:
        self.call("cancel")

    def status(self) -> Status | None:
        fields: Any = self.redis.hmget(self.keys.job, ["status", "stalled_by"])
        status = msgspec.json.decode(fields[0], type=Status) if fields[0] else None
        if status and status.state == "running" and fields[1]:
            status.stalled = fields[1].decode()
        return status

    def has_master(self) -> bool:
        return bool(self.redis.exists(self.keys.master))

    def history(self, start: int, limit: int) -> list[Ended]:
        entries: Any = self.redis.lrange(self.keys.history, start, start + limit - 1)
        return decode_history(b"[" + b",".join(entries) + b"]")

    def running(self) -> list[Running]:
        encoded: Any = self.redis.hvals(self.keys.running)
        attempts = list(map(_decode_attempt, encoded))
        leases: Any = self.redis.mget([self.keys.lease(attempt.token) for attempt in attempts]) if attempts else []
        progress = [msgspec.json.decode(lease, type=Progress) if lease else None for lease in leases]
        return list(map(Running, attempts, progress))

    # --- Workers

    def describe(self) -> tuple[int, bytes] | None:
        """An unfinished job's protocol, and its run in that protocol's encoding."""
        fields: Any = self.redis.hmget(self.keys.job, ["state", "protocol", "run"])
        return (int(fields[1]), fields[2]) if fields[0] == b"running" else None

    def is_private(self) -> bool:
        """Whether the job is on its submitter's own Redis, where no other worker can come."""
        return self.redis.hget(self.keys.job, "private") == b"1"

    def note_unreadable(self, worker: str, message: str) -> float | None:
        waited = self.call("unreadable", worker, message.encode(errors="backslashreplace"), _STALLED_AFTER)
        return None if waited is None else float(waited)

    def was_unreadable(self, worker: str) -> bool:
        return bool(self.redis.hexists(self.keys.job, f"unreadable:{worker}"))

    def join(self) -> None:
        self.call("join")

    def claim(self, token: str, worker: WorkerInfo, slot: int, popped: str = "") -> Attempt | NoTask:
        ready_lists = map(self.keys.ready_list, ready_lists_of(worker))
        answer = self.call("claim", token, worker.name, slot, LEASE_MS, popped, *ready_lists, token=token)
        return _decode_attempt(answer) if answer.startswith(b"{") else NoTask(answer.decode())

    def pop(self, worker: WorkerInfo, seconds: float) -> str:
        """Wait for a hint to a task."""
        popped: Any = self.redis.blpop([self.keys.ready_list(name) for name in ready_lists_of(worker)], seconds)
        return str(popped[1].decode()) if popped else ""

    def renew(self, attempt: Attempt, progress: Progress) -> bool:
        return bool(self.call("renew", attempt.token, encode(progress), LEASE_MS, token=attempt.token))

    def commit(self, attempt: Attempt, outcome: Outcome) -> Commit:
        arguments = attempt.token, str(attempt.task), outcome.result.value, encode(outcome)
        return Commit(self.call("commit", *arguments, token=attempt.token).decode())
