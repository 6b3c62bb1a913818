"""What one process's agents share, and the runs that they belong to."""
