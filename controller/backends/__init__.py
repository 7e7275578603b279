"""Schedulers, behind one small protocol."""
