"""The parts of `cowo review` that need no model: choosing what agents read, and reporting."""
