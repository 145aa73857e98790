"""The master's decisions. Events go in and instructions come out; there is no I/O, clock or randomness here."""
