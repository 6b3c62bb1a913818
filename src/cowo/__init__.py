"""Declarative DAGs of agents on one codex app-server."""

import lazy_loader

from cowo import _budget_variable

# A program may start its children before it runs any agent, or run none itself.
_budget_variable.mark_as_own()

# The public names are listed in __init__.pyi. Each is imported on first use, so that `import cowo`
# and the CLI start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
