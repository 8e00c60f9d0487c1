"""A one-minute look at a machine: its libraries, its handle effect and its table."""
