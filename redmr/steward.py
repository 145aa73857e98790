"""A master's duties in the store: the live mark, the checkpoint, lists of inputs, and publishing."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from redmr import settings, store
from redmr.errors import DataError, JobFailed, RedmrError, StoreError
from redmr.intent import draft_intent
from redmr.messages import Ended, Plan, Run
from redmr.schedule.commands import Discard, ListInputs
from redmr.schedule.state import JobState
from redmr.status import Status
from redmr.store import commit, manifest, occupancy, workspace
from redmr.store.commit import Intent
from redmr.store.manifest import Manifest
from redmr.store.outage import patiently
from redmr.store.workspace import Workspace
from redmr.threads import every

_CHECKPOINT_EVERY = 0.2
_CHECKPOINT_WINS_PER_SECOND = 5000  # a checkpoint holds every win, so a large job's is written less often


class Steward:
    def __init__(self, run: Run) -> None:
        self.space = Workspace(run)
        self.displaced = False  # its work files have been deleted under it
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

    def _clear_if_replaced(self) -> None:
        """A master that woke from a pause may have written after the end. One that cannot see the output must not."""
        with suppress(RedmrError, OSError):
            if not self.space.exists() and manifest.read(self.space.run.output):
                self.space.remove(keep_logs=True)

    def _tend(self) -> None:
        with self._lock, suppress(RedmrError, OSError):
            due = time.monotonic() >= self._next_touch
            if self._closed or not (due or self._unsaved is not None):
                return
            self.displaced = not self.space.exists()
            if not self.displaced:
                self._save_checkpoint()
                if due:
                    occupancy.touch(self.space)
                    self._next_touch = time.monotonic() + settings.TOUCH_EVERY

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
            patiently(lambda: workspace.save(self.space.inputs(command.name), command.sources))
            return
        with suppress(RedmrError, OSError):  # what stays goes with the rest, at the end
            with self._lock:
                self._save_checkpoint()
            store.at(self.space.scratch).remove(map(self.space.source, command.sources))

    def take_over_publishing(self) -> Status | None:
        """Finish a commit that an earlier master began, if one did."""
        if done := commit.committed(self.space):
            return self._tidy(done)
        if intent := workspace.load(self.space.intent, Intent):
            return self._commit(intent, self.load()[0])
        return None

    def publish(self, plan: Plan, wins: list[Ended], status: Status) -> Status:
        done = msgspec.structs.replace(status, state="succeeded")
        try:
            intent = patiently(lambda: commit.record_intent(self.space, draft_intent(plan, wins, done)))
        except (DataError, FileNotFoundError) as error:
            found = commit.committed(self.space)  # by another master, which moved the files meanwhile
            return self._tidy(found) if found else self.give_up(status.failed(str(error)))
        return self._commit(intent, plan)

    def _commit(self, intent: Intent, plan: Plan) -> Status:
        placed: set[str] = set()
        try:
            return self._tidy(patiently(lambda: commit.commit(self.space, intent, plan.baseline, placed)))
        except JobFailed as error:
            self._close()
            self.space.remove()
            return intent.manifest.status.failed(str(error))

    def _tidy(self, done: Manifest) -> Status:
        self._close()
        # The job has succeeded, whatever happens here. `redmr clean` finishes what is left.
        with suppress(RedmrError, OSError):
            patiently(lambda: commit.tidy(self.space, done))
        return done.status

    def give_up(self, status: Status, state: JobState | None = None) -> Status:
        """Leave the run ready to be resumed."""
        self._close()
        if state:
            self.note(state, at_once=True)
        with suppress(RedmrError, OSError):
            if self.space.exists():
                self._save_checkpoint()
                workspace.save(self.space.status, status)
                store.at(self.space.live).remove([self.space.live])
        self._clear_if_replaced()
        return status

    def _close(self) -> None:
        with self._lock:
            self._closed = True
