"""ctl: a reconciling controller for Slurm. The command line is its interface; these modules are private."""

__version__ = "0.1.0"
