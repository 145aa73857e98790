"""One attempt: a split or a partition in, files and a report out. Nothing here knows of Redis."""
