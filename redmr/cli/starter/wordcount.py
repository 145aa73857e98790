def words(offset, line):
    for word in line.lower().split():
        yield word, 1
