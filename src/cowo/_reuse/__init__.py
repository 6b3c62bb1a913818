"""Whether a recorded answer still holds, and the cache that runs share.

`decision.decide` applies the rules of docs/reuse.md, and does no I/O. The other modules bring it
the evidence: which recorded call a new one is (`claims`), what its answer rested on (`basis`), and
who has changed which file since (`watcher`).

A *sitting* is one start of a run, up to its end or its death. An *opaque* command is one whose text
does not tell what it reads and writes, such as `pytest`.
"""
