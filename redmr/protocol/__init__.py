"""Ids, and the records that redmr's processes store and send to each other."""
