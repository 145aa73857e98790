def words(offset, line):
    for word in line.split():
        yield word, 1
