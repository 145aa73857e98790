# Clean a text corpus: drop poor documents, exact copies and near copies, and write JSON Lines shards.
input: {path: data/, key: id}
output: {path: out/, format: jsonl, records: true, file_size: 256MB}
outputs:
  copies: tsv  # each near copy, and a document that it resembles
steps:
  - {name: good, mapper: "corpus:quality"}
  - {name: distinct, mapper: "corpus:by_digest", reducer: "corpus:first"}
  - {name: copies, mapper: "corpus:by_band", reducer: "corpus:all_but_first"}
  - name: kept
    join: {copies: {step: copies}, docs: {step: distinct}}
    reducer: corpus:unless_copied
