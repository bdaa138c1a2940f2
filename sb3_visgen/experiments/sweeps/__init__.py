"""Many runs, locally or on Slurm."""
