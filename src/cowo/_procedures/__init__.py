"""Standard operating procedures as typed callables. See docs/procedures.md."""
