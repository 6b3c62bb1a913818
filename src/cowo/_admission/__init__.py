"""Whether a turn may start, and whether a request may leave: slots, caps and back-off.

`slots` and `machine` decide, with no I/O, locks or clocks. `limiter` and `admission` let
coroutines on any thread wait for those decisions.
"""
