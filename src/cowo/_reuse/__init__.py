"""The means to tell whether a recorded answer still holds, and the cache that runs share."""
