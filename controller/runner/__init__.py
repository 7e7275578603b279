"""The compute-node side of ctl, and the formats that it shares with the controller.

This package is copied beside the runs and started by whatever Python a node has. So it keeps to Python 3.9,
the standard library and relative imports, and it never opens the database.
"""
