"""Worker processes, and a pool that starts them ahead. Nothing here knows linear algebra."""
