"""The public calls with a table on, beside stock PyTorch, other libraries and the floor."""
