"""The values that every stage shares. They need only the standard library."""
