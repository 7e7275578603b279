"""A small scheduler of our own, which runs a sweep's trials inside one allocation, or Jobs on the local back end."""
