"""Slurm's accounting: what sacct prints, as one table of jobs."""
