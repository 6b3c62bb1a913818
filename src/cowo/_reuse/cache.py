"""A folder of results that runs share: one small file for each key. All of it blocks.

Anybody may have written there, so what is read is data, and what is wrong with it is a miss.
"""

import contextlib
import json
import logging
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
_NO_NAME = re.compile(r"\d|[A-Za-z]{16}")
_OUR_FILE = re.compile(r"[0-9a-f]{32}\.(json|\w+\.tmp)")


class Cache:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self._limit = limit
        self._written = 0
        """Bytes since the last trim."""
        self._warned = False
        try:
            if not folder.is_dir():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InvalidArgument(f"cache: cannot use the folder {folder}: {error}") from None

    def get(self, key: str) -> list[Json]:
        """The values stored under `key`, the newest first. Each has a text as its "answer"."""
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
        with contextlib.suppress(OSError):  # The least recently used go first.
            os.utime(path, follow_symlinks=False)
        return [value for value in values[:_VALUES_PER_KEY] if _has_answer(value)]

    def put(self, key: str, value: Json) -> None:
        """Add a value, unless it holds a secret."""
        if value in (earlier := self.get(key))[:1]:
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
        except OSError as error:  # The run has its answer. Only the next one loses.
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
        """Add answers that rest on their keys alone."""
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
                        files.append((info.st_mtime, -(-info.st_size // _BLOCK), entry.path))
        room = self._limit // _BLOCK
        for _, blocks, path in sorted(files, reverse=True):
            if (room := room - blocks) < 0:
                with contextlib.suppress(OSError):
                    Path(path).unlink()


def _has_answer(value: object) -> bool:
    answer = value.get("answer") if isinstance(value, dict) else None
    return isinstance(answer, str) and answer == encodable(answer)


def _holds_secret(text: str) -> bool:
    # In quoted code, such as `password=password`, the part is mostly a name.
    return masked(text) != text or any(map(_NO_NAME.search, secret_parts(text)))


def _sealed(key: str, values: object) -> Json:
    return {"format": FORMAT_VERSION, "values": values, "sum": digest(key, values)}


def _texts(value: object) -> list[str]:
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts(part)]
    return [value] if isinstance(value, str) else []
