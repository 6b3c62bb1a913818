"""Declarative DAGs of agents on one codex app-server."""

import lazy_loader

from cowo import _budget_variable

# Mark COWO_BUDGET as this process's own on import, since a program may start child processes before
# it runs any agent.
_budget_variable.mark_as_own()

# The public names are listed in __init__.pyi. Each is imported on first use, so that `import cowo`
# and the CLI start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
