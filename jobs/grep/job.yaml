# The lines that hold a pattern, in input order. With no reducer the job is map-only.
input: data/
output: {path: out/, format: text}
mapper: grep:matching
params:
  pattern: xyz
