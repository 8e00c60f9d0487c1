"""CUDA sources, and beside each its sizes and its planner."""
