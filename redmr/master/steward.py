"""A master's duties in the store: the live mark, the checkpoint, lists of inputs, and publishing."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import msgspec

from redmr import settings, store
from redmr.errors import DataError, JobFailed, RedmrError, StoreError
from redmr.master.naming import draft_intent
from redmr.master.schedule.state import JobState
from redmr.output import commit, contents, manifest
from redmr.output.manifest import Manifest, PendingCommit
from redmr.protocol.instructions import Discard, ListInputs
from redmr.protocol.plan import Plan, Run
from redmr.protocol.status import Status
from redmr.protocol.wire import Ended
from redmr.store import workspace
from redmr.store.outage import through_store_outage
from redmr.store.workspace import Workspace
from redmr.system.threads import every, logged

_CHECKPOINT_EVERY = 0.2
_CHECKPOINT_WINS_PER_SECOND = 5000  # a checkpoint holds every win, so a large job's is written less often


class Steward:
    def __init__(self, run: Run) -> None:
        self.space = Workspace(run)
        self.displaced = False  # it has been fenced, or its work files deleted
        self._lock = threading.Lock()
        self._closed = False
        self._unsaved: list[Ended] | None = None
        self._noted_version, self._next_note, self._next_touch = 0, 0.0, 0.0

    def load(self) -> tuple[Plan, list[Ended]]:
        if not (plan := workspace.load(self.space.plan, Plan)):
            hint = "; a local path works only if every worker has it mounted" if store.is_local(self.space.home) else ""
            raise StoreError(f"cannot see the job's files in {self.space.root}{hint}")
        return plan, workspace.load(self.space.inherited, list[Ended]) or []

    @contextmanager
    def tending(self) -> Iterator[None]:
        """Keep the mark fresh and the checkpoint current, on the side, so that a slow store holds up no decision."""
        with every(_CHECKPOINT_EVERY, self._tend):
            yield
        if not self._closed:
            self._clear_if_replaced()

    def _trying_to(self, action: str) -> AbstractContextManager[None]:
        """For what a job can succeed without."""
        return logged(f"job {self.space.run.id}: cannot {action}", RedmrError, OSError)

    def _clear_if_replaced(self) -> None:
        """A master that woke from a pause may have written after the end. One that cannot see the output must not."""
        with suppress(RedmrError, OSError):
            if not self.space.exists() and manifest.read(self.space.run.output):
                self.space.remove(keep_logs=True)

    def _tend(self) -> None:
        with self._lock:
            due = time.monotonic() >= self._next_touch
            if self._closed or not (due or self._unsaved is not None):
                return
            with self._trying_to("mark the run as live"):
                self.displaced = not self.space.has_permit()
                if due and not self.displaced:
                    contents.touch(self.space)
                    self._next_touch = time.monotonic() + settings.TOUCH_EVERY
            if not self.displaced:
                with self._trying_to("save its checkpoint"):
                    self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        if (wins := self._unsaved) is not None:
            workspace.save(self.space.checkpoint, wins)
            if self._unsaved is wins:
                self._unsaved = None

    def note(self, state: JobState, at_once: bool = False) -> None:
        if state.version != self._noted_version and (at_once or time.monotonic() >= self._next_note):
            self._unsaved = wins = state.checkpoint()
            self._noted_version = state.version
            self._next_note = time.monotonic() + len(wins) / _CHECKPOINT_WINS_PER_SECOND

    def carry_out(self, command: ListInputs | Discard, state: JobState) -> None:
        self.note(state, at_once=True)
        if isinstance(command, ListInputs):
            through_store_outage(lambda: workspace.save(self.space.inputs(command.name), command.sources))
            return
        with self._trying_to("delete files that it has done with"):  # what stays goes with the rest, at the end
            with self._lock:
                self._save_checkpoint()
            store.at(self.space.scratch).remove(map(self.space.source, command.sources))

    def take_over_publishing(self) -> Status | None:
        """Finish what an earlier master left after its commit, if one committed."""
        return self._tidy(done) if (done := commit.committed(self.space)) else None

    def publish(self, plan: Plan, wins: list[Ended], status: Status) -> Status:
        done = msgspec.structs.replace(status, state="succeeded")
        placed: set[str] = set()
        try:
            pending = through_store_outage(lambda: self._pending(plan, wins, done))
            return self._tidy(through_store_outage(lambda: commit.commit(self.space, pending, plan.baseline, placed)))
        except (JobFailed, DataError, FileNotFoundError) as error:
            through_store_outage(lambda: commit.fence(plan.run.output, [self.space]))
            if found := commit.committed(self.space):  # by another master, which moved the files meanwhile
                return self._tidy(found)
            if commit.current_run(plan.run.output) != plan.baseline:
                self._close()
                self.space.remove()
            return self.give_up(status.failed(str(error)))

    def _pending(self, plan: Plan, wins: list[Ended], status: Status) -> PendingCommit:
        """That of an earlier master, if there is one: it may have moved the files that a new draft would read."""
        record = manifest.read_record(plan.run.output)[0]
        if record and record.pending and record.pending.manifest.run == plan.run.id:
            return record.pending
        return draft_intent(plan, wins, status)

    def _tidy(self, done: Manifest) -> Status:
        self._close()
        # The job has succeeded, whatever happens here.
        with self._trying_to("tidy its output, which `redmr clean` will do"):
            through_store_outage(lambda: commit.tidy(self.space))
        return done.status

    def give_up(self, status: Status, state: JobState | None = None) -> Status:
        """Leave the run ready to be resumed."""
        self._close()
        if state:
            self.note(state, at_once=True)
        with self._trying_to("save its checkpoint"):
            if self.space.exists():
                self._save_checkpoint()
                workspace.save(self.space.status, status)
                store.at(self.space.live).remove([self.space.live])
        self._clear_if_replaced()
        return status

    def _close(self) -> None:
        with self._lock:
            self._closed = True
