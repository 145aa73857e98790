from pathlib import Path


def words(path, content):
    for word in set(content.decode().split()):
        yield word, Path(path).name


def postings(word, documents):
    yield word, list(documents)
