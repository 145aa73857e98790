from redmr import task


def matching(offset, line):
    if task.params["pattern"] in line:
        yield offset, line
