"""Getting a new answer from a model: attempts, retries, bills and repairs."""
