"""Threads and temporary folders, as every part of redmr uses them."""
