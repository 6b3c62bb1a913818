"""The parts of `cowo map` that need no model: reading and writing tables, and scoring labels."""
