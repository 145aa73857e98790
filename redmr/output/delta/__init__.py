"""An output that is a Delta table. The deltalake library reads its log, and redmr adds one entry to it for a run."""
