"""This module records an agent's command, and repeats it to see if its result has changed."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from cowo._backend import CommandOutput
from cowo._journal.projects import relocated
from cowo._reuse.gist import gist_of
from cowo._reuse.shell import Reach, reach_of
from cowo._text import digest_of_text, encodable

ROOT = "/{project}"
"""The placeholder for the project's folder in stored text, which then holds in any clone."""

_BATCH_OUTPUT = 500_000
_BATCH_SCRIPT = 25_000
_LEAST_SECONDS = 20
_MOST_SECONDS = 1800


@dataclass(frozen=True)
class RecordedCommand:
    """A finished command, with digests in place of its output."""

    script: str
    cwd: str
    exit_code: int
    output: str
    """A digest of the output."""
    lines: str
    """A digest of the output's lines, whatever their order."""
    size: int
    seconds: float
    gist: str = ""
    """A digest of the output without the times and the order of any file listing in it."""

    @classmethod
    def of(
        cls, script: str, cwd: str, exit_code: int, output: str, seconds: float, root: str
    ) -> "RecordedCommand":
        script = relocated(script, root, ROOT)
        cwd = relocated(cwd, root, ROOT)
        output = relocated(output, root, ROOT)
        digests = _hash(output), _hash_lines(output)
        gist = _hash(gist_of(script, output))
        return cls(script, cwd, exit_code, *digests, len(output), seconds, gist)

    def is_sound(self) -> bool:
        """Return True if a command that was read from an untrusted file is fit to run."""
        for field in fields(self):
            kind: Any = int | float if field.type is float else field.type
            if not isinstance(getattr(self, field.name), kind):
                return False
        text = self.script + self.cwd
        is_sendable = "\0" not in text and text == encodable(text) and len(text) < _BATCH_SCRIPT
        return is_sendable and 0 <= self.seconds <= _MOST_SECONDS

    def script_in(self, root: str) -> str:
        return relocated(self.script, ROOT, root)

    def reach(self, root: str) -> Reach:
        return reach_of(self.script_in(root), relocated(self.cwd, ROOT, root))

    def gave(self, result: CommandOutput, root: str) -> bool:
        """Return True if `result`, from a repeat in `root`, is the same as the recorded result."""
        out = relocated(result.stdout, root, ROOT)
        errors = relocated(result.stderr, root, ROOT)
        if result.exit_code != self.exit_code:
            return False
        if _hash(out + errors) == self.output:
            return True
        if _hash(gist_of(self.script, out + errors)) == self.gist:
            return True
        # The two streams interleave by chance. A search that an older release recorded has no gist,
        # and lists files as it comes upon them.
        any_order = (out and errors) or (not self.gist and self.reach(root).unordered)
        return bool(any_order) and self.lines in map(_hash_lines, (out + errors, errors + out))


Runner = Callable[[str, float, str], Awaitable[CommandOutput]]
"""A function that runs a script in a read-only sandbox, given a timeout and the folder to read."""


async def repeat(
    commands: Sequence[RecordedCommand], root: str, run: Runner
) -> list[CommandOutput]:
    """Run the commands again, many to a script, since a sandbox costs more than most commands."""
    results: list[CommandOutput] = []
    for batch in _batches(commands):
        mark = os.urandom(12).hex()
        lines = ['shell="${BASH:-$0}"']
        for command in batch:
            cwd = relocated(command.cwd, ROOT, root)
            script = command.script_in(root)
            lines.append(f'(cd {shlex.quote(cwd)} && exec "$shell" -c {shlex.quote(script)})')
            lines.append(f"printf '{mark}%d;' $?; printf {mark} >&2")
        seconds = _LEAST_SECONDS + 3 * sum(command.seconds for command in batch)
        whole = await run("\n".join(lines), min(seconds, _MOST_SECONDS), root)

        outs = re.split(rf"{mark}(\d+);", whole.stdout)
        errors = whole.stderr.split(mark)
        if len(outs) // 2 == len(errors) - 1 == len(batch):
            results += map(CommandOutput, map(int, outs[1::2]), outs[::2], errors)
        else:  # The script timed out, or its output was cut short.
            results += [CommandOutput(None, "", "")] * len(batch)
    return results


def _batches(commands: Sequence[RecordedCommand]) -> Iterator[list[RecordedCommand]]:
    batch: list[RecordedCommand] = []
    output = 0
    script = 0
    for command in commands:
        output += command.size
        script += len(command.script) + 200
        if batch and (output > _BATCH_OUTPUT or script > _BATCH_SCRIPT):
            yield batch
            batch = []
            output = command.size
            script = len(command.script)
        batch.append(command)
    if batch:
        yield batch


def _hash(text: str) -> str:
    return digest_of_text(encodable(text))


def _hash_lines(text: str) -> str:
    return _hash("\n".join(sorted(text.splitlines())))
