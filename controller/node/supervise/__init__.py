"""The runner, one for each job: it claims an attempt, watches it, records how it ended, and asks for the next."""
