"""Partitioning, combining, spilling and merging."""
