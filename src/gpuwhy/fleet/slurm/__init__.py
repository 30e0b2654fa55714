"""Joins Slurm's records to the samples: by the job's label, or else by node and time."""
