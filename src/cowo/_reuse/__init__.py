"""This package decides whether a recorded answer still holds, and keeps the cache that runs share.

`decision.decide` applies the rules of docs/reuse.md, and does no I/O. The other modules bring it
the evidence: which recorded call a new call is (`claims`), what the answer depended on (`basis`),
and who has changed which file since (`watcher`).

A *sitting* is one start of a run, up to its end or its crash. An *opaque* command is one whose text
does not tell which files it reads and writes, such as `pytest`.
"""
