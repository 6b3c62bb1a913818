"""This package manages worktrees and merges through the git CLI.

Its functions block, and are safe to call from several threads and processes.
"""

import lazy_loader

# The names are listed in __init__.pyi. Most programs need few of them, or none.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
