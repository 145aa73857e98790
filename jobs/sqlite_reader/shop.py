import sqlite3
from contextlib import closing
from pathlib import Path

ROWS_PER_SPLIT = 2


class Sales:
    """A reader: each split is a range of row ids."""

    def __init__(self, path):
        self.uri = f"{Path(path).absolute().as_uri()}?mode=ro"

    def splits(self):
        with closing(sqlite3.connect(self.uri, uri=True)) as database:
            (last,) = database.execute("select coalesce(max(rowid), 0) from sales").fetchone()
        for first in range(1, last + 1, ROWS_PER_SPLIT):
            yield first, first + ROWS_PER_SPLIT - 1

    def read(self, split):
        with closing(sqlite3.connect(self.uri, uri=True)) as database:
            query = "select rowid, region, cents from sales where rowid between ? and ?"
            for rowid, region, cents in database.execute(query, split):
                yield rowid, {"region": region, "cents": cents}


def by_region(rowid, sale):
    yield sale["region"], sale["cents"]


if __name__ == "__main__":
    data = Path(__file__).parent / "data"
    with closing(sqlite3.connect(data / "shop.db")) as database:
        database.executescript((data / "shop.sql").read_text())
