"""Thin bindings to CUDA and its libraries, the state probe and the kernel trace.

Only `state` and `outside` can be imported without torch.
"""
