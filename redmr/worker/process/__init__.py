"""The processes that run a job's code, and the server that forks them."""
