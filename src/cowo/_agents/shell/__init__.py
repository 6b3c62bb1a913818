"""Running a shell command with no model, and reading its output and its test report."""
