"""Telling a credential from a setting, and finding one in a text."""

import re

from cowo._masking import masked
from cowo._text import looks_secret

_CREDENTIAL_NAME = re.compile(
    r"(API|ACCESS|PRIVATE|SECRET|SIGNING|LICENSE)[_-]?KEY|SECRET(?![A-Z])|TOKEN(?![A-Z])|PASSW"
    r"|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|CONNECTION_?STRING|^KEY$"
    r"|(^|_)(PASS|PAT|DSN|JWT|AUTH|AUTHORIZATION|BEARER)$|_PWD$",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"[a-z]{2,4}[-_](live|test|proj)[-_].*|sk[-_].*|(?=.*\d)[\w+=-]{16,}")
_IN_TEXT = re.compile(
    r"\b(sk[-_][\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|xox[bap]-[\w-]{20,}|AKIA[A-Z0-9]{16})"
    r"|(KEY|SECRET|TOKEN|PASSWORD)=[^\s$]{8}"
)


def is_credential(name: str, value: str) -> bool:
    """Whether a new value is no reason to pay again. SORT_KEY=date and MAX_TOKENS=5 are not."""
    if _CREDENTIAL_NAME.search(name) or looks_secret("", value):
        return True
    return looks_secret(name, value) and bool(_RANDOM.fullmatch(value))


def holds_secret(text: str) -> bool:
    return masked(text) != text or looks_secret("", text) or bool(_IN_TEXT.search(text))
