import os

from redmr import task


def words(offset, line):
    for word in line.split():
        yield word, 1


def doubled(word, count):
    task.emit("single", word, count)
    yield word, 2 * count


def last(word, counts):
    assert task.id != "reduce-2-1" or os.environ.get("FIXED")
    yield word, sum(counts)
