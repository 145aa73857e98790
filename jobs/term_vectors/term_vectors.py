import zlib
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from redmr import task

STOPWORDS = set(Path(task.file("stopwords.txt")).read_text().split())


def page_terms(offset, page):
    yield urlsplit(page["url"]).hostname, Counter(word for word in page["text"].split() if word not in STOPWORDS)


def add_up(host, vectors):
    total = Counter()
    for vector in vectors:
        total.update(vector)
    yield host, total


def commonest(host, vectors):
    for _, total in add_up(host, vectors):
        yield host, dict(total.most_common(2))


def by_site(host, reducers):
    site = ".".join(host.split(".")[-2:])
    return zlib.crc32(site.encode()) % reducers
