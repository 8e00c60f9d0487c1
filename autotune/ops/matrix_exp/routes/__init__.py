"""A file for each library. A route takes and returns what its op does in PyTorch."""
