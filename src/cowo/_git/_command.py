"""This module runs git, overriding the user's settings and variables that would interfere."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from cowo._concurrency.shortages import patiently
from cowo._errors import GitError

# Git sets these for hooks and aliases. They would redirect a command or change its meaning.
_NOT_INHERITED = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES)"
    r"|CONFIG|CONFIG_PARAMETERS|(INTERNAL_SUPER_)?PREFIX|NAMESPACE|(GRAFT|SHALLOW)_FILE"
    r"|QUARANTINE_PATH|ATTR_SOURCE|DIFF_OPTS|\w+_PATHSPECS|\w+_DATE)"
)
_CONFIG = {
    "core.hooksPath": "/dev/null/none",
    "core.fsmonitor": "",
    "core.ignoreStat": "false",
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "core.filesRefLockTimeout": "5000",
    "core.packedRefsTimeout": "5000",
    "i18n.commitEncoding": "UTF-8",
    "index.sparse": "false",
    "submodule.recurse": "false",
    "user.useConfigOnly": "true",
}
COWO_IDENTITY = {
    "GIT_AUTHOR_NAME": "cowo",
    "GIT_AUTHOR_EMAIL": "cowo@localhost",
    "GIT_COMMITTER_NAME": "cowo",
    "GIT_COMMITTER_EMAIL": "cowo@localhost",
}


@dataclass(frozen=True)
class Git:
    """A runner of git commands in one folder. Calling it returns the command's output."""

    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*args, stdin=stdin).stdout).removesuffix("\n")

    def entries(self, *args: str) -> list[str]:
        """Run a command that has the `-z` option, and return its NUL-separated entries."""
        return self(*args).split("\0")[:-1]

    def with_env(self, **env: str) -> Self:
        return replace(self, env={**self.env, **env})

    def run(
        self, *args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            done = patiently(
                lambda: subprocess.run(
                    ["git", *args],
                    cwd=self.cwd,
                    env=self._environment(),
                    input=stdin,
                    capture_output=True,
                    start_new_session=True,  # Ctrl-C must not cut a commit short.
                )
            )
        except OSError as error:
            fix = "Check that the folder exists"
            if error.filename == "git":
                fix = "Install git and put it on PATH"
            raise GitError(f"Cannot run git in {self.cwd}: {error}. {fix}.") from error
        if done.returncode not in ok:
            raise self._failure(args[0], done.stderr.decode(errors="replace").strip())
        return done

    def find(self, revision: str) -> str | None:
        """Return the id of the commit that `revision` names, or None if there is none."""
        if "\0" in revision:
            return None
        name = f"{revision}^{{commit}}"
        found = self.run("rev-parse", "--verify", "--quiet", "--end-of-options", name, ok=(0, 1))
        commit = found.stdout.decode().strip()
        return commit if commit.isalnum() else None

    def objects(self, *names: str) -> list[str | None]:
        """Return the object id for each name, with None for an object that is missing."""
        asked = os.fsencode("".join(f"{name}\n" for name in names))
        lines = self("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
        return [line if line.isalnum() else None for line in lines]

    def describe(self, commit: str, form: str) -> str:
        """Return details of a commit in a `git log` format, such as "%s" for its subject."""
        return self("rev-list", "-1", "--no-commit-header", f"--format={form}", commit, "--")

    def tree(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.run("merge-base", "--is-ancestor", older, newer, ok=(0, 1)).returncode == 0

    def _environment(self) -> dict[str, str]:
        env = inherited_environment()
        # A relative entry would find programs in the worktree.
        env["PATH"] = os.pathsep.join(p for p in os.get_exec_path(env) if p.startswith("/"))
        inherited = int(env.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate({**_CONFIG, **self.config}.items(), inherited):
            env[f"GIT_CONFIG_KEY_{index}"] = key
            env[f"GIT_CONFIG_VALUE_{index}"] = value
            env["GIT_CONFIG_COUNT"] = str(index + 1)
        env.update(LC_ALL="C", GIT_OPTIONAL_LOCKS="0", GIT_TERMINAL_PROMPT="0")
        return {**env, **self.env}

    def _failure(self, command: str, complaint: str) -> GitError:
        if "not a git repository (or any" in complaint:
            return GitError(
                f"{self.cwd} is not in a git repository. "
                "Pass a cwd that is, or run `git init` there and commit."
            )
        return GitError(f"`git {command}` failed in {self.cwd}: {complaint}")


def inherited_environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not _NOT_INHERITED.fullmatch(key)}


@contextmanager
def file_errors(action: str) -> Iterator[None]:
    """Report a file system fault as a `GitError`."""
    try:
        yield
    except OSError as error:
        raise GitError(f"Cannot {action}: {error}. Check permissions and free space.") from error
