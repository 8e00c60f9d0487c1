"""Thin bindings, the state probe and the kernel trace. Only workers import these."""
