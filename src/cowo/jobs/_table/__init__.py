"""All of `cowo map` that needs no model: reading a table, writing it, and judging its labels."""
