"""The workers of a job as the trainer sees them: one learner and one engine, in this process or in many."""
