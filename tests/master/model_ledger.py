"""The rules of the Lua scripts, for the simulation. test_model_ledger.py checks them against the scripts."""

import copy
from collections import defaultdict, deque
from dataclasses import dataclass, field

from redmr.protocol import instructions
from redmr.protocol.wire import Attempt, Ended, Ending, Outcome


@dataclass
class Ledger:
    offers: dict = field(default_factory=dict)
    ready_lists: defaultdict = field(default_factory=lambda: defaultdict(deque))
    attempts: dict = field(default_factory=dict)
    winners: dict = field(default_factory=dict)
    running: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    aside: frozenset = frozenset()

    def __deepcopy__(self, _):
        ready_lists = defaultdict(deque, {name: ready_list.copy() for name, ready_list in self.ready_lists.items()})
        return Ledger(**{name: copy.copy(value) for name, value in vars(self).items()} | {"ready_lists": ready_lists})

    def offer(self, offer, ready_lists):
        if self.attempts.get(offer.task, 0) + 1 == offer.number and self.winners.get(offer.task, "") == offer.replaces:
            self.offers[offer.task] = offer
            for ready_list in ready_lists:
                self.ready_lists[ready_list].append(offer.task)

    def pop(self, worker):
        for ready_list in () if worker.name in self.aside else instructions.ready_lists_of(worker):
            while self.ready_lists.get(ready_list):
                if (task := self.ready_lists[ready_list].popleft()) in self.offers:
                    return task
        return None

    def claim(self, task, token, worker, now):
        self.attempts[task] = self.attempts.get(task, 0) + 1
        self.running[token] = Attempt(token=token, worker=worker.name, slot=0, started=now, offer=self.offers.pop(task))
        return self.running[token]

    def may_win(self, attempt):
        return attempt.token in self.running and self.winners.get(attempt.task, "") == attempt.offer.replaces

    def commit(self, attempt, outcome, now):
        if attempt.token in self.running:
            if not self.may_win(attempt):
                outcome = Outcome(Ending.STOPPED)
            elif outcome.result is Ending.DONE:
                self.winners[attempt.task] = attempt.token
                self.offers.pop(attempt.task, None)
            self.history.append(Ended(attempt=self.running.pop(attempt.token), at=now, outcome=outcome))

    def recall(self):
        self.offers.clear()
        self.ready_lists.clear()

    def revoke(self, attempt, lost, has_lease, now):
        """Returns whether that ended the attempt."""
        if attempt.token not in self.running or (lost and has_lease):
            return False
        outcome = Outcome(Ending.LOST if lost else Ending.STOPPED)
        self.history.append(Ended(attempt=self.running.pop(attempt.token), at=now, outcome=outcome))
        return True
