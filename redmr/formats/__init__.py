"""Splitting, reading and writing files. registry.py lists the formats, and protocols.py says what each provides."""
