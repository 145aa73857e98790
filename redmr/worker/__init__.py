"""A worker has a pool of slots. RQ allocates each slot to a job, whose tasks the slot's supervisor then runs."""
