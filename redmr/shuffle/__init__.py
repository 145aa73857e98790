"""The data plane: pairs as Arrow columns, and how they are ordered, partitioned, combined, spilled and merged."""
