"""Thin bindings, the state probe and the kernel trace. Only `state` and `outside` load without torch."""
