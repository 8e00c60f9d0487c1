"""Loading routes, and the parts of routes that several families share."""
