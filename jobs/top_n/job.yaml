# The commonest words, in two steps: count them, then bring the leaders to one reducer.
input: data/
output: out/
params: {n: 2}
steps:
  - mapper: top_n:words
    reducer: sum
  - mapper: top_n:under_one_key
    combiner: top_n:leaders
    reducer: top_n:ranking
    reducers: 1
