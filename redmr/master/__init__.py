"""The master: one loop, a pure schedule, the checkpoint and publishing."""
