"""Trials as Slurm jobs, submitted on a login node: this machine, or one reached by SSH."""
