# Run it with `redmr run job.yaml`, and see the result with `redmr cat out`.
input: data/
output: out/
mapper: wordcount:words
reducer: sum
