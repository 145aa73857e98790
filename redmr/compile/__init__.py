"""From a function's source to the fields that it reads, an inlined loop, and operations on whole columns."""
