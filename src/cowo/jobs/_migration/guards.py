"""The edits outside a place that must never land: scratch files, and the loss of a test."""

import re
from collections.abc import Container

from cowo import _git as git

_BACKUP = re.compile(r"(\.(bak|backup|orig|rej|old|tmp|sw[op])|\.\w+-e|~)$")
_TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata)/|(^|/)test[^/]*\.\w+$|[._-](test|spec)s?\.\w+$"
    r"|(Tests?|Spec)\.\w+$"
)
_COMMENT = re.compile(r"^\s*(#(?!\[)|//).*", re.MULTILINE)
_TEST = re.compile(
    r"^\s*((async )?def test|func Test|#\[(\w+::)?test|@Test|\[(Fact|Test)|(it|test)\s*[(\"'])",
    re.MULTILINE,
)
_ASSERTION = re.compile(
    r"\b(assert(?!\s*\(?\s*(True|true|1)\s*\)?\s*;?$)|expect\b|should\b|raises\b"
    r"|t\.(Error|Fatal)|require\.)",
    re.MULTILINE | re.IGNORECASE,
)
_SKIP = re.compile(
    r"[.@](skip|xfail|expectedFailure|Disabled|Ignore)|#\[ignore|\bx(it|describe)\(", re.IGNORECASE
)


def is_scratch(edit: git.Edit, wanted: Container[str]) -> bool:
    """Whether the edit adds a backup, or a file that is not among the `wanted` paths."""
    path = edit.paths[-1]
    return edit.old is None and (path not in wanted or bool(_BACKUP.search(path)))


def loses_a_test(repo: git.Repository, edit: git.Edit) -> bool:
    """Whether the edit removes, empties or skips a test, as far as its text shows."""
    if edit.old is None:
        return False
    old = _COMMENT.sub("", edit.old.text(repo.git))
    new = _COMMENT.sub("", edit.new.text(repo.git)) if edit.new else ""

    def gain(pattern: re.Pattern[str]) -> int:
        return len(pattern.findall(new)) - len(pattern.findall(old))

    if gain(_TEST) < 0:
        return True
    if not _TEST_FILE.search(edit.old.path):
        return False
    is_gone = edit.new is None or not _TEST_FILE.search(edit.new.path)
    is_emptied = bool(old.strip()) and not new.strip()
    return is_gone or is_emptied or gain(_ASSERTION) < 0 or gain(_SKIP) > 0
