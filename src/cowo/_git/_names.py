"""This module builds valid git branch names from arbitrary text."""

import hashlib
import re

_LONGEST_PART = 48


def branch_name(run_id: str, label: str, key: str) -> str:
    """Return `cowo/<run>/<label>-<key[:8]>`, without the characters that git would refuse."""
    return f"{branch_prefix(run_id)}/{_last_part(label, key)}"


def branch_beside(branch: str, label: str, key: str) -> str:
    """Return a name for another branch of the run that `branch` belongs to."""
    return f"{branch.rpartition('/')[0]}/{_last_part(label, key)}"


def branch_prefix(run_id: str) -> str:
    return f"cowo/{_unique_slug(run_id)}"


def _last_part(label: str, key: str) -> str:
    return f"{_slug(label) or 'agent'}-{_unique_slug(key[:8])}"


def _slug(text: str) -> str:
    return re.sub(r"\W+", "-", text)[:_LONGEST_PART].strip("-")


def _unique_slug(text: str) -> str:
    """Return a slug for `text`, with a hash appended if the slug differs from the text.

    If two texts shared a slug, one agent would continue another's branch.
    """
    slug = _slug(text)
    if slug and slug == text:
        return slug
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{slug}-{digest}".lstrip("-")
