"""A table as source code (docs/export.md). Standard library only."""
