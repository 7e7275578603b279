"""Metrics, from what programs already write. The program writes them; the runner and the controller read them."""
