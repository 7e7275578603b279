"""Frozen data, and what follows from it alone."""
