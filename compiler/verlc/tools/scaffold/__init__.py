"""Shell scripts written from templates: a new job, and a job's launch on several nodes."""
