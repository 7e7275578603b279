"""Slurm, 22.05 to 26.05: through its commands, or through slurmrestd."""
