# For each word, the documents that hold it.
input: {path: data/, format: files}
output: out/
mapper: inverted_index:words
reducer: inverted_index:postings
sort_values: true
