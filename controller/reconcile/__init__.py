"""The loop, and one pass: observe, plan, commit, act, collect."""
