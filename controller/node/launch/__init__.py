"""The agent and the keeper, which start a task's program, signal it, and make sure that it dies with its attempt."""
