"""`--slurm`: a Ray head beside the driver, and Slurm jobs that join it as its nodes."""
