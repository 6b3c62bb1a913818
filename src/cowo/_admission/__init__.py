"""Whether a turn may start: slots, the budget and back-off."""
