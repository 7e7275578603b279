"""Decisions, as pure functions of the state, the observations and the time. One file a policy."""
