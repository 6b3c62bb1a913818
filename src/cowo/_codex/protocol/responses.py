"""The provider events that one server has logged, each kept until its turn asks for it.

The events of all turns arrive mixed together, and only their ids tell which turn each belongs to.
*Compaction* is codex's replacing of a long history by a summary, which OpenAI sends as an encrypted
item and other providers as a message.
"""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from cowo._backend import Json

_CUT_AT = "<oai-mem-citation>"
# Old entries must be dropped, because no turn ever takes a warm-up's or a sub-agent's response.
_KEPT = 4096
_ERRORS_KEPT = 64
_COMPACTION_SECONDS = 60
_ERROR_SECONDS = 2


@dataclass(slots=True)
class Response:
    status: str = "completed"
    reason: str = ""
    """The reason why the response is incomplete or has failed."""
    output: list[Json] = field(default_factory=list)
    """The response's messages and compaction items."""
    position: float = float("inf")
    """The place of the response's last event in the order of all events."""

    @property
    def is_only_text(self) -> bool:
        return {item["type"] for item in self.output} == {"message"}

    @property
    def refusal(self) -> str:
        parts = (part for item in self.output for part in item.get("content") or ())
        return "\n".join(part["refusal"] for part in parts if part.get("refusal"))


@dataclass(slots=True)
class _Compaction:
    """An item that is, or may be, the summary from a compaction."""

    item: Json | None
    """The item, or None once it is no longer certain which turn it belongs to."""
    position: int
    at: float = field(default_factory=time.monotonic)


class Responses:
    def __init__(self) -> None:
        self.has_seen_one = False
        """True once the end of any response has been read from the server's log."""
        self._positions = itertools.count()
        self._by_id: dict[str, Response] = {}
        """Responses by their id. A cut or refused message is also kept alone, under its own id."""
        self._compactions: list[_Compaction] = []
        """The encrypted summaries that no turn has taken yet."""
        self._messages: dict[str, _Compaction] = {}
        """The messages that codex has reported to no turn, by id. One may be a fork's summary."""
        self._has_compactions = False
        """True once a provider has sent an encrypted summary. No message is then taken for one."""
        self._errors: deque[tuple[float, Json]] = deque(maxlen=_ERRORS_KEPT)
        self._unconnected = 0
        self._dropped: Counter[str] = Counter()

    def add(self, event: Json) -> None:
        position = next(self._positions)
        match event:
            case {"type": "response.output_item.done", "item": {"type": "compaction"} as item}:
                oldest = time.monotonic() - _COMPACTION_SECONDS
                self._compactions = [kept for kept in self._compactions if kept.at > oldest]
                self._has_compactions = True
                self._compactions.append(_Compaction(item, position))
            case {"type": "response.output_item.done", "item": {"type": "message"} as item}:
                self._messages[item["id"]] = _Compaction(item, position)
                if len(self._messages) > _KEPT:
                    del self._messages[next(iter(self._messages))]
                alone = Response(item.get("status") or "completed", output=[item])
                if alone.status == "incomplete" or alone.refusal or _CUT_AT in str(item):
                    self._keep(item["id"], alone)
            case {"type": "response.completed", "response": body}:
                self.has_seen_one = True
                details = body.get("error") or body.get("incomplete_details") or {}
                reason = details.get("message") or details.get("reason") or ""
                output = body.get("output") or ()
                kept = [item for item in output if item["type"] in ("message", "compaction")]
                self._keep(body["id"], Response(body.get("status") or "", reason, kept, position))
            case {"type": "response.failed", "response": {"error": dict(error)}}:
                self._errors.append((time.monotonic(), error))
            case {"type": "error", "error": dict(error)}:
                status = event.get("status") or event.get("status_code")
                self._errors.append((time.monotonic(), error | {"status": status}))

    def add_failed_try(self, entry: Json) -> None:
        """Count a log entry about an HTTP request that got no reply.

        A request that never connected costs nothing, and is not counted. Codex logs that fact just
        before, in an entry that names no thread.
        """
        if entry.get("is_connect"):
            self._unconnected += 1
        elif self._unconnected:
            self._unconnected -= 1
        elif thread_id := entry.get("conversation.id"):
            self._dropped[thread_id] += 1

    def take_dropped(self, thread_id: str) -> int:
        """Return and reset the number of a thread's requests that were sent but got no reply."""
        return self._dropped.pop(thread_id, 0)

    def take(self, response_id: str | None, message_ids: Iterable[str]) -> Response:
        """Remove and return a response.

        Its messages' ids are needed because not every provider repeats the output in its last
        event.
        """
        response = self._by_id.pop(response_id or "", None) or Response()
        for alone in filter(None, (self._by_id.pop(key, None) for key in message_ids)):
            response.output = response.output or alone.output
            if alone.status == "incomplete" and response.status != "failed":
                response.status = alone.status
        return response

    def uncut_message(self, message_id: str) -> Json | None:
        """Return a message as the provider sent it, if codex may have cut it short."""
        alone = self._by_id.get(message_id)
        return alone.output[0] if alone else None

    def claim_message(self, message_id: str) -> None:
        """Note that a turn was told of this message, so it is not another turn's summary."""
        self._messages.pop(message_id, None)

    def take_summary(self, response: Response) -> Json | None:
        """Return the summary that `response` brought, or None if it cannot be identified for sure.

        Codex does not report a forked thread's summary, and not every provider repeats it in its
        last event.
        """
        if (compaction := self.take_compaction(response)) or self._has_compactions:
            return compaction
        oldest = time.monotonic() - _COMPACTION_SECONDS
        earlier = [
            message_id
            for message_id, message in self._messages.items()
            if message.position < response.position and message.at > oldest
        ]
        is_certain = len(earlier) == 1 and response.position < math.inf
        return self._messages.pop(earlier[0]).item if is_certain else None

    def take_compaction(self, response: Response) -> Json | None:
        """Return the encrypted summary that `response` brought, or None if unsure."""
        own = next((item for item in response.output if item["type"] == "compaction"), None)
        earlier = [kept for kept in self._compactions if kept.position < response.position]
        if own:
            same = (kept for kept in earlier if kept.item == own)
            earlier = list(itertools.islice(same, 1))
        if earlier:
            self._compactions.remove(earlier[0])
        for other in earlier[1:]:
            other.item = None
        return own or (earlier[0].item if len(earlier) == 1 else None)

    def errors_behind(self, text: str, status: int | None) -> list[Json]:
        """Return the provider's errors that codex's error `text` may be about.

        Codex does not quote a 429's message, so for that status all recent 429s are returned.
        """
        quoted = [error for _, error in self._errors if text.endswith(f": {error.get('message')}")]
        oldest = time.monotonic() - _ERROR_SECONDS
        recent = [error for at, error in self._errors if at > oldest and error.get("status") == 429]
        return quoted[-1:] or (recent if status == 429 else [])

    def _keep(self, key: str, response: Response) -> None:
        self._by_id[key] = response
        if len(self._by_id) > _KEPT:
            del self._by_id[next(iter(self._by_id))]
