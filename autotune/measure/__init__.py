"""What runs inside a sweep's worker: checking routes, and timing them."""
