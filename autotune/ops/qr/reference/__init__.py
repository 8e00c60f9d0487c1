"""A file for each op: its inputs, stock's call and its checks. `ops.checking` says what one must have."""
