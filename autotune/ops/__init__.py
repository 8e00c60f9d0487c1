"""One file an op: its inputs and its check."""
