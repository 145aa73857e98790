# The commonest words of each host. The partitioner keeps a site's hosts in one output file.
input: data/
output: out/
mapper: term_vectors:page_terms
combiner: term_vectors:add_up
reducer: term_vectors:commonest
partitioner: term_vectors:by_site
reducers: 2
files: [stopwords.txt]
