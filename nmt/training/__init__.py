"""Training on one device or many, and the run folder that it fills."""
