"""Finding an answer that was already paid for, in the run's journal or in the cache."""
