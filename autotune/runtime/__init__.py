"""A table inside a running program. `switch` is the front, and loads torch only when it is called."""
