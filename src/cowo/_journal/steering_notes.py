"""Steering messages. Codex holds an unread one only in memory, so the journal keeps it too."""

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
    return f"{message}\n\n{_REMINDER}"


def keep(journal: Journal, call: str, note: str) -> None:
    with journal.database.transaction():
        journal.save(_key(call), Record("accepted", [*kept(journal, call), note]))


def unread(notes: Sequence[str], history: Sequence[Json]) -> list[str]:
    return [note for note in notes if not any(_says(item, note) for item in history)]


def kept(journal: Journal, call: str) -> list[str]:
    record = journal.record(_key(call))
    return record.answer if record else []


def _says(item: Json, note: str) -> bool:
    return item.get("role") == "user" and any(note in it.get("text", "") for it in item["content"])


def _key(call: str) -> str:
    return digest("steering", call)
