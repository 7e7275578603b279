"""The read-only HTTP API, metrics and dashboard."""
