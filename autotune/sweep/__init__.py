"""Spending a budget on the shapes that matter most, and resuming after a stop."""
