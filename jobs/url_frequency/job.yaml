# How often each URL was requested, from a web server's log.
input: data/
output: out/
mapper: url_frequency:requests
reducer: count
