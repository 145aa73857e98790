# How often each word occurs.
input: data/
output: out/
mapper: wordcount:words
reducer: sum
