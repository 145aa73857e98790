"""A worker: its slots, their supervisors, and RQ."""
