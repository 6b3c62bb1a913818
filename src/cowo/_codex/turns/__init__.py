"""Running one turn on a thread, metering its requests, and reading its answer."""
