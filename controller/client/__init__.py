"""All that a user can do with a workspace. The command line, the dashboard and the Python API all go through it."""
