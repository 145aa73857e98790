"""The `redmr` command."""
