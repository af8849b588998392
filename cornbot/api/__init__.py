"""The HTTP server, and its routes for threads, runs and monitoring. Features add more routes."""
