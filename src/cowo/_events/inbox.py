"""A queue of events for one listener, so that a slow listener never holds up the run."""

import threading
from collections import deque
from collections.abc import Callable

from cowo import _events as events
from cowo._errors import InvalidArgument

MOST_WAITING = 1_000_000
"""The most events that an inbox holds. A graph of 100,000 tasks emits far fewer in total."""


class Inbox:
    """A thread-safe queue of the events that pass `wanted`.

    `wake` is called when the queue stops being empty. Once the queue is full, further events other
    than `RunEnded` are only counted, in an `EventsDropped`.
    """

    def __init__(self, wanted: Callable[[events.Event], bool], wake: Callable[[], object]) -> None:
        self._wanted = wanted
        self._wake = wake
        self._events: deque[events.Event] = deque()
        self._lock = threading.Lock()

    def put(self, event: events.Event) -> None:
        if not self._wanted(event):
            return
        with self._lock:
            was_empty = not self._events
            if len(self._events) >= MOST_WAITING and not isinstance(event, events.RunEnded):
                gap = self._events[-1]
                dropped = gap.count if isinstance(gap, events.EventsDropped) else 0
                if dropped:
                    self._events.pop()
                event = events.EventsDropped(event.run_id, dropped + 1)
            self._events.append(event)
        if was_empty:
            self._wake()

    def take(self) -> events.Event | None:
        with self._lock:
            return self._events.popleft() if self._events else None


def matching(
    run_id: str | None, task: str | int | None, text: bool
) -> Callable[[events.Event], bool]:
    """Return a filter for the events of one run and one task, where None matches any.

    `TextReceived` events pass only if `text` is true.
    """
    if not isinstance(task, str | int | None):
        raise InvalidArgument(f"task must be a task's name or number, not {task!r}")

    def wanted(event: events.Event) -> bool:
        if run_id not in (None, event.run_id) or (
            isinstance(event, events.TextReceived) and not text
        ):
            return False
        is_about_task = isinstance(event, events.TaskEvent) and task in (event.name, event.task_id)
        return task is None or is_about_task

    return wanted
