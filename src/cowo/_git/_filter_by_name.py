"""A program that runs a git filter which is told its file's name: `... COMMAND NAME`.

Some such filters open the file instead of reading their input. This one therefore runs in a folder
of links to the current one, the user's checkout, in which only NAME leads to the worktree.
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
        real, linked = Path.cwd(), Path(top)
        for part in Path(name).parts:
            linked.mkdir(exist_ok=True)
            for entry in real.iterdir() if real.is_dir() else ():
                if entry.name != part:
                    (linked / entry.name).symlink_to(entry)
            real, linked = real / part, linked / part
        linked.symlink_to(Path(os.environ["COWO_WORKTREE"], name))
        return subprocess.call(line, shell=True, cwd=top)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
