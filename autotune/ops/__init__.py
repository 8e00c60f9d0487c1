"""What each op is, and the routes that can compute it. No other part of the package names an op.

    declaration, route_spec   what an op and a route declare
    registry                  all the ops, and the one look-up for routes
    lu/, qr/ and the others   a family of ops: its declarations, references, routes and CUDA sources
    checking/, running/       what the families share

A family's `__init__` and `stock`, and the modules beside this one, need only the standard library. The
rest is imported with torch, when a route is about to run. docs/architecture.md adds an op in full.
"""
