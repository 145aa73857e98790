"""What the user wrote: the model of a job, YAML, and the kinds of value."""
