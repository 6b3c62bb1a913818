"""This module finds out whether an agent's commands may have written data that git ignores.

A command such as `make migrate` may change nothing but an ignored database, and must not be
repeated unasked. Caches and build output do not count, since every test run rewrites some.

An answer's *basis* is the record of what its agent saw and did. The *watcher* logs changes to
single files, and *surveys* an ignored folder by the times of the files in it.
"""

import time

from cowo._reuse.basis import Basis
from cowo._reuse.change_log import FileChange
from cowo._reuse.folder import GIT_STATE, absolute
from cowo._reuse.survey import is_rebuildable
from cowo._reuse.watcher import Watcher


def wrote_ignored_data(watcher: Watcher, key: str, basis: Basis) -> bool:
    """Return True if ignored data changed while a command of this agent ran. This function blocks.

    A file has only the time of its last change, so ask as soon as the agent has ended.
    """
    root = basis.root
    folder = watcher.folder(root)
    moment = time.time()

    def is_data(path: str) -> bool:
        is_in_project = path != GIT_STATE and not path.startswith("/")
        is_output = is_rebuildable(path) or watcher.is_incidental(absolute(root, path))
        return is_in_project and not is_output

    def may_be_its_own(change: FileChange) -> bool:
        # Another agent's write to the same file hides the time of an earlier one.
        may_hide = change.by_agent and change.unnamed and basis.began <= change.at <= basis.until
        return change.ignored and is_data(change.path) and (key in change.suspects or may_hide)

    with watcher.lock:
        if any(map(may_be_its_own, watcher.log.suspected_of(key))):
            return True
    return any(
        may_be_its_own(change)
        for top in folder.unlisted((), sees_ignored=True)
        if is_data(folder.relative(top))
        for change in watcher.survey(root, top, moment)
    )
