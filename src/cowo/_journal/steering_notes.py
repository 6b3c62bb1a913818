"""This module stores *steering notes*: the messages that a user sends to an agent while it works.

Codex holds an unread note only in memory, so the journal keeps it in case of a crash.
"""

from collections.abc import Sequence

from cowo._backend import Json
from cowo._journal.journal import Journal, Record
from cowo._text import digest

# Without this, a message that comes during the last request gets a mere "Understood" for an answer.
_REMINDER = (
    "(That note is about the task under way. Go on with it. Only your last message is delivered, "
    "so end with the task's full answer, even if you have given one already.)"
)


def worded(message: str) -> str:
    """Return the note that the model gets for the user's message."""
    return f"{message}\n\n{_REMINDER}"


def keep(journal: Journal, call: str, note: str) -> None:
    """Add a note to those of the call with this key."""
    with journal.database.transaction():
        journal.save(_key(call), Record("accepted", [*kept(journal, call), note]))


def unread(notes: Sequence[str], history: Sequence[Json]) -> list[str]:
    """Return the notes that are not yet in the conversation's history."""
    return [note for note in notes if not any(_says(item, note) for item in history)]


def kept(journal: Journal, call: str) -> list[str]:
    """Return the notes of the call with this key, the oldest first."""
    record = journal.record(_key(call))
    return record.answer if record else []


def _says(item: Json, note: str) -> bool:
    is_from_user = item.get("role") == "user"
    return is_from_user and any(note in part.get("text", "") for part in item["content"])


def _key(call: str) -> str:
    return digest("steering", call)
