"""Where timings come from: workers on this host, a Ray cluster, or a recording."""
