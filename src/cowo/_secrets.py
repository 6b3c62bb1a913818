"""Recognising a secret in a variable, by its name or by the shape of its value."""

import re

_SECRET_NAME = re.compile(
    r"KEY|SECRET|TOKEN|PASSW|PASSPHRASE|PASSCODE|CREDENTIAL|COOKIE|WEBHOOK|PRIVATE"
    r"|CONNECTION_?STRING|(PASS|.PWD|_PW)$"
    r"|(^|_)(PASS|PW|PAT|DSN|JWT|AUTH|AUTHORIZATION|BEARER|CREDS?)(_|$)|^(BW|OP)_SESSION"
)
_INNOCENT_WORDS = re.compile(
    r"KEY(BOARD|CLOAK|MAP|RING|TIMEOUT)|(HOT|LESS|MON|PUBLIC_)KEY|TOKENIZER|TIKTOKEN"
    r"|MAX_([A-Z]+_)?TOKENS|COOKIECUTTER|^GOPRIVATE$|(ASK|BY|COM)PASS|^OLDPWD$"
)
_CREDENTIAL_NAME = re.compile(
    r"(API|ACCESS|PRIVATE|SIGNING|LICENSE)_?KEY|SECRET|PASS|PW|CRED|COOKIE|WEBHOOK"
    r"|._TOKEN$|(^|_)(PAT|JWT|AUTH|AUTHORIZATION|BEARER)$"
)
_RANDOM = re.compile(r"[sr]k[-_].*|-----BEGIN.*|(?=.*\d)(?![\da-f]{8}-)[\w+/=.-]{16,}", re.DOTALL)
_SWITCHES = {"0", "1", "false", "no", "off", "on", "true", "yes"}
_SECRET_FIELD = (
    r"(?:passw(?:or)?d|passphrase|pwd|[_.-]pass|secret|token|authorization|cookie|[?&](?:key|code)"
    r"|\bsig(?:nature)?|(?:api|access|account|secret|private|subscription|license)[_-]?key)"
)
_SCHEME = r"(?:(?:bearer|basic|token)(?:[ \t]+|%20))"
# The group of each pattern is the secret. Repeats are bounded, so that the time is linear.
_SECRET_PARTS = re.compile(
    "|".join(
        [
            r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*)",
            r"://([^/\s:@]{1,200}):x-oauth-basic@",
            r"://[^/\s:@]{0,200}:(?!\d+[/,?])((?:(?!://)\S){1,2000})@",
            r"(?:https?|wss?|nats|rediss?)://([^/\s:@]{1,2000}):?@",
            r"\b\w{1,64}:([^\s/]{1,200})@(?:tcp|unix)\(",
            r"hooks\.slack\.com/services/([\w/]+)",
            rf"{_SECRET_FIELD}[\"']?[ \t]?(?:=|:[ \t]|:(?=[\"']))[ \t]?{_SCHEME}?"
            r"(?![\"']?\$[({])(?:\"([^\"]+)\"|'([^']+)'|\{([^}]{1,200})\}|([^;\"'=]{1,200})(?=;)"
            r"|((?:(?![;&,][\w .-]{1,40}=)[^\s\"'])+))",
            r"--(?:password|token|api-key)[ \t]+([^\s\"']+)",
            r"\bbearer(?:[ \t]+|%20)([\w.~+/=-]+)",
            r"(?<![\w/.-])((?-i:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abps]-|hf_|npm_|pypi-)"
            r"(?=[\w-]{0,200}\d)[\w-]{20,}|(?-i:AKIA[A-Z0-9]{16}|AIza[\w-]{35}))",
            r"\b((?-i:eyJ)[\w-]{8,4000}\.[\w-]{8,}\.[\w-]{8,})",
        ]
    ),
    re.IGNORECASE | re.DOTALL,
)


def is_secret(name: str, value: str) -> bool:
    """Return True if the variable's name suggests that its whole value is a secret."""
    words = _INNOCENT_WORDS.sub("", re.sub(r"\W", "_", name).upper())
    return bool(_SECRET_NAME.search(words)) and value.lower() not in _SWITCHES


def secret_parts(value: str) -> list[str]:
    """Return the secrets inside a value, such as a URL's password or a header's token."""
    return [found[found.lastindex or 0] for found in _SECRET_PARTS.finditer(value)]


def holds_secret(name: str, value: str) -> bool:
    return is_secret(name, value) or bool(secret_parts(value))


def without_secret_parts(value: str, stand_in: str) -> str:
    def replace(found: re.Match[str]) -> str:
        start, end = found.span(found.lastindex or 0)
        return value[found.start() : start] + stand_in + value[end : found.end()]

    return _SECRET_PARTS.sub(replace, value)


def credentials_in(name: str, value: str) -> list[str]:
    """Return the secrets in a variable that are surely credentials.

    Changing a credential does not change what a program does. This test is stricter than
    `is_secret`, which also accepts a setting such as SORT_KEY=date.
    """
    if parts := secret_parts(value):
        return parts
    words = re.sub(r"\W", "_", name).upper()
    is_certain = _CREDENTIAL_NAME.search(words) or (words != "KEY" and _RANDOM.fullmatch(value))
    return [value] if value and is_certain and is_secret(name, value) else []


def without_credentials(name: str, value: str) -> str:
    for credential in credentials_in(name, value):
        value = value.replace(credential, "")
    return value
