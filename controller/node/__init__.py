"""The programs that run on compute nodes. docs/architecture.md has a table of them.

This package is copied beside the runs with `protocol`, and started by whatever Python a node has. So it keeps to
Python 3.9, the standard library and relative imports, and it never opens the database.
"""
