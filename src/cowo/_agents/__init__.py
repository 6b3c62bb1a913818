"""Run single agents. Graphs, sessions, maps and plain calls all end in `leaf.answer`.

That function reuses an answer from the run's journal if it can. Otherwise it waits for a place in
the concurrency limit and the budget, asks the model, records the answer, checks it, and records
that it was accepted.
"""
