"""Admission decides when an agent's turn may start and when a model request may be sent.

It enforces concurrency limits, spending caps and back-off. `slots` and `machine` decide, with no
I/O, locks or clocks. `limiter` and `admission` let coroutines on any thread wait for them.
"""
