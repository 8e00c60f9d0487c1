"""What timings come to: one time for each route, scores, the handle effect and comparisons."""
