from datetime import datetime

from redmr import task


def parse(offset, line):
    at, path, status = line.split()
    yield None, {"at": datetime.fromisoformat(at), "path": path, "status": int(status), "date": task.partition["date"]}
