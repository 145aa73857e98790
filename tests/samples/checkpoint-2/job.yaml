input: words.txt
output: out
mapper: job:words
reducer: sum
reducers: 3
split_size: 12
