"""An output folder: its manifest, the commit, and what is in it and whose."""
