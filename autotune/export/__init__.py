"""A table as source code (docs/patch.md). Standard library only."""
