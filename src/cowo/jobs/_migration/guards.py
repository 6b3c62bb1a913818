"""This module detects two unwanted kinds of edit: adding a scratch file, and losing a test."""

import re
from collections.abc import Container

from cowo import _git as git

_TEST_FOLDER = re.compile(r"(^|/)(tests?|specs?|__tests__|testdata)/")
_TEST_NAME = re.compile(r"(^|/)test[^/.]*\.\w+$|[._-](test|spec)s?\.\w+$|(Tests?|Spec)\.\w+$")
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
    r"[.@](skip|xfail|expectedFailure|Disabled|Ignore)|#\[ignore|\bx(it|describe)\(|\.only\("
    r"|importorskip|SkipTest|__test__|^\s*return;?$",
    re.MULTILINE | re.IGNORECASE,
)
# These are the settings by which pytest and Jest leave tests out, in whatever file they stand.
_EXCLUSION = re.compile(
    r"collect_ignore|pytest_(ignore_collect|collection_modifyitems)|norecursedirs|--deselect"
    r"|(addopts|pytest).*(--ignore|\W-k\b)|testPathIgnorePatterns"
)


def is_scratch(edit: git.Edit, wanted: Container[str]) -> bool:
    """Return True if the edit adds a backup, or a file that is not among the `wanted` paths."""
    return edit.makes_backup or (edit.old is None and edit.paths[0] not in wanted)


def loses_a_test(repo: git.Repository, edit: git.Edit) -> bool:
    """Return True if the edit removes, empties or skips a test, as far as its text shows."""
    old, new = (
        _COMMENT.sub("", version.text(repo.git)) if version else ""
        for version in (edit.old, edit.new)
    )

    def gain(pattern: re.Pattern[str]) -> int:
        return len(pattern.findall(new)) - len(pattern.findall(old))

    if gain(_TEST) < 0 or gain(_EXCLUSION) > 0:
        return True
    signs = [sign for sign in (_TEST_FOLDER, _TEST_NAME) if edit.old and sign.search(edit.old.path)]
    if not signs:
        return False
    # A runner finds its tests by their paths, so a new name can hide one.
    is_gone = edit.new is None or not signs[-1].search(edit.new.path)
    is_emptied = bool(old.strip()) and not new.strip()
    return is_gone or is_emptied or gain(_ASSERTION) < 0 or gain(_SKIP) > 0
