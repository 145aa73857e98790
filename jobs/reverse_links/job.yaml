# For each page, the pages that link to it.
input: data/
output: out/
mapper: reverse_links:links
reducer: reverse_links:sources
