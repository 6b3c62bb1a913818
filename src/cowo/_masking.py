"""Replacing the values of known secrets in what cowo stores, shows or exports.

Text that is shown is *masked*: a secret becomes `[secret NAME]`. Text that a resume reads back is
*sealed*: the placeholder also has a checksum, and turns back into the secret if the reading process
knows the same value.
"""

import functools
import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from operator import methodcaller
from typing import Any, NamedTuple
from urllib.parse import quote

from cowo._secrets import credentials_in, is_secret, secret_parts

_SHORTEST = 6
# Masking a word like "postgres", or a path, would garble much and hide nothing.
_COMMONPLACE = re.compile(r"[a-z_-]{,12}|\d{,9}|/[a-zU][a-z]+/[\w./-]+")
_LINE_OF_A_KEY = re.compile(r"^[\w+/=]{32,}$", re.MULTILINE)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_SEAL = re.compile(r"\[secret ([\w.-]+) #([0-9a-f]{12})\]")


class _Secret(NamedTuple):
    name: str
    in_json: tuple[str, str]
    """The secret as it appears inside a JSON string, with and without ASCII escapes."""
    in_environment: bool


class _KnownSecrets:
    def __init__(self) -> None:
        self.by_value: dict[str, _Secret] = {}
        """The secrets, longest first. The dict is replaced, never edited, so reads need no lock."""
        self._seen: set[tuple[str, str, bool]] = set()
        self._environ: dict[Any, Any] = {}
        self._lock = threading.RLock()

    def current(self) -> dict[str, _Secret]:
        # Use the dict behind os.environ, which is a hundred times faster to compare.
        if (environ := getattr(os.environ, "_data", os.environ)) != self._environ:
            with self._lock:
                snapshot = dict(environ)
                for name, value in snapshot.items():
                    self.add(os.fsdecode(name), os.fsdecode(value), certain=False)
                self._environ = snapshot
        return self.by_value

    def add(self, name: str, value: str, *, certain: bool) -> None:
        whole = [value.strip()] if certain or is_secret(name, value) else []
        in_environment = os.environ.get(name) == value and not certain
        for secret in (*whole, *secret_parts(value)):
            if (name, secret, in_environment) in self._seen or _is_commonplace(secret):
                continue
            label = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII) or "_"
            new = {form: _Secret(label, _escaped(form), in_environment) for form in _forms(secret)}
            with self._lock:
                self._seen.add((name, secret, in_environment))
                known = self.by_value | new if in_environment else new | self.by_value
                self.by_value = dict(sorted(known.items(), key=lambda item: -len(item[0])))


_known = _KnownSecrets()
os.register_at_fork(after_in_child=lambda: setattr(_known, "_lock", threading.RLock()))


def learn(name: str, value: str) -> None:
    """Note a value that is secret whatever its name."""
    _known.add(name, value, certain=True)


def learn_from(table: Mapping[str, Any]) -> None:
    """Note what looks secret among variables or settings, however deeply they are nested."""
    for name, value in table.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Mapping):
                learn_from(item)
            elif isinstance(item, str):
                _known.add(name.rpartition(".")[2], item, certain=False)


def masked(text: str) -> str:
    for value, secret in _known.current().items() if len(text) >= _SHORTEST else ():
        if value in text:
            text = text.replace(value, f"[secret {secret.name}]")
    return text


def masked_json(text: str) -> str:
    return _in_strings(text, masked) if _found_in_json(text) else text


def without_credentials_json(text: str) -> str:
    """Mask credentials in JSON that is to be hashed, so that rotating one keeps the hash.

    Only credentials in the environment are masked, since every start of a run knows those.
    """
    for value, secret in _found_in_json(text).items():
        if secret.in_environment and credentials_in(secret.name, os.environ.get(secret.name, "")):
            mark = f"[secret {secret.name}]"
            text = _in_strings(text, methodcaller("replace", value, mark))
    return text


def sealed_json(text: str, *, environment_only: bool) -> str:
    """Replace the secrets in JSON with placeholders that `unsealed_json` can reverse.

    `environment_only` seals only the secrets of environment variables. It is for data that a resume
    reads before it has learnt any other secret.
    """
    found = _found_in_json(text)
    if not (found := {v: s for v, s in found.items() if s.in_environment or not environment_only}):
        return text
    pattern = re.compile("|".join(map(re.escape, found)))

    def seal(match: re.Match[str]) -> str:
        return f"[secret {found[match[0]].name} #{_checksum(match[0])}]"

    return _in_strings(text, functools.partial(pattern.sub, seal))


def unsealed_json(text: str) -> str:
    if "[secret " not in text:
        return text

    def unseal(match: re.Match[str]) -> str:
        name, checksum = match.groups()
        return _escaped(_value_for(name, checksum) or f"[secret {name}]")[0]

    return _SEAL.sub(unseal, text)


def lost_secret(text: str) -> str:
    """Return the name of a secret sealed in `text` that this process does not know, or ""."""
    seals = _SEAL.findall(text) if "[secret " in text else ()
    return next((name for name, checksum in seals if _value_for(name, checksum) is None), "")


def _value_for(name: str, checksum: str) -> str | None:
    # The variable may have been renamed, so the others are tried after those of that name.
    known = sorted(_known.current().items(), key=lambda item: item[1].name != name)
    return next((value for value, _ in known if _checksum(value) == checksum), None)


@functools.cache
def _checksum(value: str) -> str:
    """Hash a secret, slowly on purpose, so that a journal is of little help in guessing it."""
    data = value.encode(errors="surrogatepass")
    return hashlib.pbkdf2_hmac("sha256", data, b"cowo", 50_000, 6).hex()


def _found_in_json(text: str) -> dict[str, _Secret]:
    return {
        value: secret
        for value, secret in _known.current().items()
        if secret.in_json[0] in text or (not value.isascii() and secret.in_json[1] in text)
    }


def _in_strings(text: str, change: Callable[[str], str]) -> str:
    """Apply `change` to the strings in JSON text.

    The rest is left alone, since a secret may also match a number or half of an escape.
    """
    return _JSON_STRING.sub(lambda found: json.dumps(change(json.loads(found[0]))), text)


def _forms(secret: str) -> Iterator[str]:
    yield from (secret, *_escaped(secret), quote(secret, safe="", errors="surrogatepass"))
    yield from _LINE_OF_A_KEY.findall(secret)


def _escaped(text: str) -> tuple[str, str]:
    return json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _is_commonplace(value: str) -> bool:
    return len(value) < _SHORTEST or bool(_COMMONPLACE.fullmatch(value))
