import heapq

from redmr import task


def words(offset, line):
    for word in line.split():
        yield word, 1


def under_one_key(word, count):
    yield None, (-count, word)


def leaders(key, entries):
    for entry in heapq.nsmallest(task.params["n"], entries):
        yield key, entry


def ranking(key, entries):
    for _, (negated, word) in leaders(key, entries):
        yield word, -negated
