import re

from redmr import task

REQUEST = re.compile(r'"[A-Z]+ (\S+) HTTP/')


def requests(offset, line):
    if found := REQUEST.search(line):
        yield found[1], None
    else:
        task.count("malformed")
