from itertools import pairwise

GAP = 30 * 60


def by_user(offset, event):
    yield event["user"], event["ts"]


def count_visits(user, times):
    yield user, 1 + sum(later - earlier > GAP for earlier, later in pairwise(sorted(times)))
