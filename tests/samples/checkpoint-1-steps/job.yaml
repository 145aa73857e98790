input: words.txt
output: out
split_size: 24
outputs: {single: jsonl}
steps:
  - {mapper: "job:words", reducer: sum, reducers: 2, partitioner: range}
  - {mapper: "job:doubled"}
  - {reducer: "job:last", reducers: 2}
