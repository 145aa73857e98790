"""From a job to its splits, its stages and its code bundle, and what it may reuse."""
