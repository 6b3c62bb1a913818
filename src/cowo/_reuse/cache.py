"""This module keeps the folder of answers that runs share, with one small file for each key.

Anybody may have written to that folder, so a file's content is never trusted, and a malformed file
counts as a miss. Every call here blocks.
"""

import contextlib
import json
import logging
import math
import os
import re
import secrets
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo._masking import masked
from cowo._secrets import secret_parts
from cowo._text import digest, encodable

log = logging.getLogger("cowo")

FORMAT_VERSION = 1
DEFAULT_MEGABYTES = 500
_VALUES_PER_KEY = 4
_LARGEST_FILE = 4 << 20
_BLOCK = 4096
_UNLIKE_A_NAME = re.compile(r"\d|[A-Za-z]{16}")
_OUR_FILE = re.compile(r"[0-9a-f]{32}\.(json|\w+\.tmp)")


class Cache:
    """A cache folder, which is trimmed to `limit` bytes."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self._limit = limit
        self._written = 0
        """The number of bytes that have been added since the last trim."""
        self._warned = False
        try:
            if not folder.is_dir():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InvalidArgument(f"cache: cannot use the folder {folder}: {error}") from None

    def get(self, key: str) -> list[Json]:
        """Return the values under `key`, newest first. Each is a dict whose "answer" is text."""
        path = self.folder / f"{key}.json"
        try:
            with os.fdopen(
                os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb"
            ) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    return []
                stored = json.loads(file.read(_LARGEST_FILE))
            values = stored["values"]
            if stored != _sealed(key, values) or not isinstance(values, list):
                return []
        except (OSError, ValueError, TypeError, KeyError, RecursionError):
            return []
        with contextlib.suppress(OSError):  # `trim` takes this time as that of the last use.
            os.utime(path, follow_symlinks=False)
        return [value for value in values[:_VALUES_PER_KEY] if _has_answer(value)]

    def put(self, key: str, value: Json) -> None:
        """Add a value, unless it holds a secret."""
        earlier = self.get(key)
        if earlier and earlier[0] == value:
            return
        if _holds_secret("\n".join(_texts(value))):
            return
        values = [value, *(other for other in earlier if other != value)][:_VALUES_PER_KEY]
        while len(text := json.dumps(_sealed(key, values))) > _LARGEST_FILE:
            values.pop()
        draft = self.folder / f"{key}.{secrets.token_hex(8)}.tmp"
        try:
            with draft.open("x") as file:
                file.write(text)
            draft.replace(self.folder / f"{key}.json")
        except OSError as error:  # This run has its answer, so it need not fail.
            if not self._warned:
                self._warned = True
                log.warning("Cannot write to the cache %s: %s", self.folder, error)
            return
        self._written += len(text) + _BLOCK
        if self._written > self._limit / 10:
            self.trim()

    def get_answers(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the newest answer for each key that has one."""
        return {key: value["answer"] for key in keys for value in self.get(key)[:1]}

    def put_answers(self, answers: Mapping[str, str]) -> None:
        """Add answers that depend on nothing but their keys.

        Other answers are stored with the shell commands that their agent ran, so that a later run
        can check that the output is still the same. These answers need no such check.
        """
        for key, answer in answers.items():
            self.put(key, {"answer": answer})

    def trim(self) -> None:
        """If anything was added, remove the least recently used files until the rest fit."""
        if not self._written:
            return
        self._written = 0
        files = []
        with contextlib.suppress(OSError):
            for entry in os.scandir(self.folder):
                with contextlib.suppress(OSError):  # Another process may be trimming too.
                    if _OUR_FILE.fullmatch(entry.name):
                        info = entry.stat(follow_symlinks=False)
                        files.append((info.st_mtime, math.ceil(info.st_size / _BLOCK), entry.path))
        room = self._limit // _BLOCK
        for _, blocks, path in sorted(files, reverse=True):
            room -= blocks
            if room < 0:
                with contextlib.suppress(OSError):
                    Path(path).unlink()


def _has_answer(value: object) -> bool:
    answer = value.get("answer") if isinstance(value, dict) else None
    return isinstance(answer, str) and answer == encodable(answer)


def _holds_secret(text: str) -> bool:
    # In quoted code, such as `password=password`, what looks like a secret is mostly a variable's
    # name. It counts as a secret only if it has a digit or a long run of letters.
    return masked(text) != text or any(map(_UNLIKE_A_NAME.search, secret_parts(text)))


def _sealed(key: str, values: object) -> Json:
    """Return a cache file's content, with a checksum that shows damage or a wrong file name."""
    return {"format": FORMAT_VERSION, "values": values, "sum": digest(key, values)}


def _texts(value: object) -> list[str]:
    """Return every string among the values of this JSON data."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts(part)]
    return [value] if isinstance(value, str) else []
