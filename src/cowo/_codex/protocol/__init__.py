"""Reading what codex sends: the items of a turn, its errors, and its log."""
