"""What a sweep is to time: its settings, its shapes and its jobs."""
