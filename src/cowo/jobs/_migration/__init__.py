"""This package holds the machinery of `cowo migrate`, whose prompts are in `jobs/migrate.py`."""
