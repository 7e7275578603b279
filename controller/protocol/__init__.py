"""Every file that the controller and the compute nodes share: its format, who writes it, and how it is read.

All reads and writes go through `files`, which says what each guarantees between hosts. This package is copied
beside the runs with `node`, so it keeps to Python 3.9, the standard library and relative imports.
"""
