"""The user's own loss, estimator and filter. They run in the trainer's process, on whole batches."""
