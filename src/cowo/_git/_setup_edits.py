"""This module tracks the edits that preparing a worktree made to tracked files.

For example, `npm install` may rewrite a lock file. The agent sees such edits, but they are left out
of what is committed.
"""

import json
from contextlib import suppress
from pathlib import Path

from cowo._git._command import Git
from cowo._git._files import is_inside
from cowo._git._folder import WorktreeFolder
from cowo._git._staging import differing, joined


class SetupEdits:
    def __init__(self, top: Path, store: Path) -> None:
        self._top = top
        self._store = store
        self.names: list[str] = []
        with suppress(FileNotFoundError):
            self.names = json.loads((store / "names.json").read_bytes())

    def record(self, folder: WorktreeFolder) -> None:
        """Store each edited file's old and new content, and revert deletions and the like."""
        self._store.mkdir()
        changed = [name for name in differing(folder.git) if name not in folder.submodules]
        edited = {name: (self._top / name).read_bytes() for name in changed if self._is_file(name)}
        if changed:
            folder.git("checkout-index", "-fuz", "--stdin", stdin=joined(changed))
        for name, after in edited.items():
            if self._is_file(name) and (before := (self._top / name).read_bytes()) != after:
                (self._store / f"{len(self.names)}.before").write_bytes(before)
                (self._store / f"{len(self.names)}.after").write_bytes(after)
                (self._top / name).write_bytes(after)
                self.names.append(name)
        (self._store / "names.json").write_text(json.dumps(self.names))
        for inner in folder.submodules.values():
            inner.check_out("HEAD")

    def apply(self, git: Git) -> None:
        """Make the recorded edits again, after another commit has been checked out."""
        for number, name in enumerate(self.names):
            if self._is_file(name):
                (self._top / name).write_bytes(self._carried(git, number, "before", "after"))

    def stage_without(self, git: Git) -> set[str]:
        """Stage the edited files as they would be without these edits, and return their names."""
        staged = set()
        for number, name in enumerate(self.names):
            if self._is_file(name):
                content = self._carried(git, number, "after", "before")
                blob = git("hash-object", "-w", "--stdin", f"--path={name}", stdin=content)
                mode = git("--literal-pathspecs", "ls-files", "--stage", "--", name)[:6]
                git("update-index", "--add", "--cacheinfo", mode or "100644", blob, name)
                staged.add(name)
        return staged

    def _carried(self, git: Git, number: int, old: str, new: str) -> bytes:
        """Return a file's content with the edit from `old` to `new` applied, where it fits."""
        file = self._top / self.names[number]
        start, end = (self._store / f"{number}.{version}" for version in (old, new))
        if (content := file.read_bytes()) == start.read_bytes():
            return end.read_bytes()
        files = map(str, (file, start, end))
        merged = git.run("merge-file", "--stdout", "--ours", *files, ok=(0, 255))
        return content if merged.returncode else merged.stdout  # Git refuses binary files.

    def _is_file(self, name: str) -> bool:
        path = self._top / name
        return path.is_file() and not path.is_symlink() and is_inside(path, self._top)
