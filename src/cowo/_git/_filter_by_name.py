"""This script runs a git clean filter whose command contains `%f`, the file's name.

The script's arguments are the filter's command and the name. Some such filters open the file
instead of reading their input, yet a filter must not run a program that an agent wrote. So the
filter runs in a temporary folder of links to the user's checkout (the current folder), in which
only the named file links to the agent's worktree.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


def main(command: str, name: str) -> int:
    line = re.sub("%[%f]", lambda found: "%" if found[0] == "%%" else shlex.quote(name), command)
    with tempfile.TemporaryDirectory(dir=os.environ["COWO_SCRATCH"]) as top:
        real = Path.cwd()
        linked = Path(top)
        for part in Path(name).parts:
            linked.mkdir(exist_ok=True)
            for entry in real.iterdir() if real.is_dir() else ():
                if entry.name != part:
                    (linked / entry.name).symlink_to(entry)
            real = real / part
            linked = linked / part
        linked.symlink_to(Path(os.environ["COWO_WORKTREE"], name))
        return subprocess.call(line, shell=True, cwd=top)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
