def by_prefix(offset, line):
    yield line[:10], line
