# Lines in order of their first ten characters. The parts, in name order, are one sorted file.
input: data/
output: {path: out/, format: text}
mapper: sort:by_prefix
reducer: identity
partitioner: range
