"""submitit's Slurm executor, handing its work to ctl.

`ctl submitit` puts this folder first on a script's PYTHONPATH. The script's own Python runs these files, so they
import nothing of ctl, and ask it for everything over a socket. client/submitit_server.py answers.
"""
