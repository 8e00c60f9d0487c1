"""The package's CUDA sources, and which build of them serves which problem."""
