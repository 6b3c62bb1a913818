"""This module makes it safe to run git, outside the sandbox, on a folder that an agent wrote.

The user's git filters must run, or secrets would be committed unencrypted. But a filter such as
`./strip.sh` or `python -m strip` would run the agent's version of that file. So filters run in the
user's checkout.
"""

import os
import re
import shlex
import sys
from pathlib import Path

from cowo._git._command import Git
from cowo._git._repository import Repository

_FILTER_SETTING = re.compile(r"(filter\..*)\.(clean|smudge|process)")
# Git LFS stays in the worktree. It runs no program from its folder, and in the checkout it would
# truncate a file if another file of that name were there.
_GIT_LFS = re.compile(r'("?/[^"\s]*/|"?)git[- ]lfs"?( [\w%-]+)*')
_CONFIG = {
    "core.trustctime": "true",
    "core.checkStat": "default",
    "core.preloadIndex": "false",  # Preloading threads only cost time with many worktrees.
}


def guarded_git(repo: Repository, folder: Path, git_dir: Path) -> Git:
    """Return a `Git` that ignores the folder's `.git` and runs no program from the folder."""
    config = dict(_CONFIG)
    for key, command in repo.settings.items():
        if (setting := _FILTER_SETTING.fullmatch(key)) and command:
            driver, action = setting.groups()
            if not _GIT_LFS.fullmatch(command):
                config[key] = _in_checkout(command, action)
            # Otherwise git would store a file as it is when its filter fails.
            config[f"{driver}.required"] = "true"
            if action != "process":
                for other in (f"{driver}.clean", f"{driver}.smudge"):
                    if not repo.settings.get(other):
                        config[other] = "cat"
    env = {
        "GIT_DIR": str(git_dir),
        "GIT_WORK_TREE": str(folder),
        "COWO_CHECKOUT": str(repo.root),
        "COWO_SCRATCH": str(git_dir),  # Agents can write to the system's temp folder.
        "COWO_WORKTREE": str(folder),
    }
    return Git(folder, env, config)


def _in_checkout(command: str, action: str) -> str:
    """Wrap a filter's command so that it runs in the user's checkout."""
    users_settings = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    prefix = (
        f"unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; export GIT_CONFIG_COUNT={users_settings}; "
        'cd "$COWO_CHECKOUT" || exit; '
    )
    if action == "clean" and "%f" in command:
        runner = Path(__file__).with_name("_filter_by_name.py")
        line = shlex.join([sys.executable, "-IS", str(runner), command])
        command = line.replace("%", "%%") + " %f"
    return prefix + command
