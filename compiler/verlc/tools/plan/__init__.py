"""What a job's batch sizes mean, how much memory it takes, and a placement that fits."""
