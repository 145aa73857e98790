"""Pairs as Arrow columns, and the order of keys."""
