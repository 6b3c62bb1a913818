"""The address of a fleet of workers: a Temporal server, and the task queues used on it."""

import re
from dataclasses import dataclass
from typing import Self

from cowo._errors import InvalidArgument

DEFAULT_QUEUE = "cowo"
_FORM = re.compile(
    r"(?P<server>(?:[\w.-]{1,253}|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5}))"
    r"(?:/(?P<queue>[\w.-]{1,100}))?",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Address:
    server: str
    queue: str
    """The queue for turns that any worker may take. A worker that is full does not poll it."""

    @classmethod
    def parse(cls, name: str, text: object) -> Self:
        if isinstance(text, str) and "@" in text:
            # The message omits the text, which may hold a password.
            raise InvalidArgument(f"{name} takes no credentials; set TEMPORAL_API_KEY")
        found = _FORM.fullmatch(text.strip()) if isinstance(text, str) else None
        if not found or not 0 < int(found["port"]) < 65536:
            raise InvalidArgument(
                f"{name} must be HOST:PORT or HOST:PORT/QUEUE, where QUEUE has up to 100 letters, "
                f"digits, '_', '.' or '-'; not {text!r:.200}"
            )
        return cls(found["server"], found["queue"] or DEFAULT_QUEUE)

    @property
    def questions(self) -> str:
        """The queue for questions, which any worker answers at once, however busy it is."""
        return f"{self.queue}/desk"

    def inbox(self, worker: str) -> str:
        """Return the name of the queue for turns and messages that are meant for one worker."""
        return f"{self.queue}/worker/{worker}"

    def __str__(self) -> str:
        return f"{self.server}/{self.queue}"
