"""A turn's notifications, turned into signals and an answer."""

from collections import defaultdict
from collections.abc import Callable

from cowo import _backend as backend
from cowo._backend import Json
from cowo._codex import estimates, faults, items
from cowo._codex.threads import Thread
from cowo._errors import CowoError, RateLimited
from cowo._usage import Usage


class Transcript:
    def __init__(
        self, thread: Thread, request: backend.TurnRequest, notice: Callable[[backend.Signal], None]
    ) -> None:
        self.answer = ""
        self.rejection: CowoError | None = None
        """Why the turn must be stopped, where codex itself would try again."""
        self.open_items: set[str] = set()
        """The messages, reasoning and commands that are under way."""
        self._thread = thread
        self._request = request
        self._history = list(request.history)
        self._subagent_histories: dict[str, list[Json]] = defaultdict(list)
        self._notice = notice
        self._compaction_items: list[Json] | None = None
        self._messages: dict[str, Json] = {}
        """The current response's messages, by id."""
        self._called_tool = False
        self._tools_pending = False
        self._steered = False
        """Whether a user message has come since the last response."""
        self._continued_after_answer = False
        """Whether a fork has gone on after what looked like its answer."""
        self._streamed: set[str] = set()

    def read(self, method: str, params: Json) -> None:
        match method:
            case "rawResponseItem/completed":
                self._raw_item(params["item"])
            case "rawResponse/completed":
                self._response_ended(_reported(params.get("usage")), more=self._called_tool)
            case "thread/tokenUsage/updated":
                self._tools_ended(params["tokenUsage"])
            case "item/started":
                self._item_started(params["item"])
            case "item/completed":
                self._item_completed(params["item"])
            case "item/agentMessage/delta":
                self._streamed.add(params["itemId"])
                self._notice(backend.Said(params["delta"]))
            case "error" if rejection := faults.unusable_response(params["error"]):
                self.rejection = rejection
                self._messages.clear()
                self._notice(backend.Billed(self._thread.model, self._estimate(), more=False))
            case "error" if params["willRetry"]:
                self._called_tool = False
                self._messages.clear()
                self.open_items.clear()
                error = faults.from_turn(params["error"])
                self._notice(backend.RequestRetried(error.message, isinstance(error, RateLimited)))

    def read_subagent(self, thread_id: str, method: str, params: Json) -> None:
        history = self._subagent_histories[thread_id]
        unusable = method == "error" and faults.unusable_response(params["error"])
        if method == "rawResponse/completed" or unusable:
            model = self._thread.subagents.get(thread_id) or self._thread.model
            usage = _reported(params.get("usage")) or estimates.usage(model, self._request, history)
            self._notice(backend.Billed(model, usage, more=True))
        elif method == "rawResponseItem/completed" and (item := items.for_history(params["item"])):
            history.append(item)
        elif method == "item/completed":
            self._note_subagents(params["item"])

    def complete(self) -> None:
        """On a fork, a response without usage is seen to end only when the turn does."""
        if self._messages:
            self._called_tool = False
            self._response_ended(None, more=False)

    def _raw_item(self, raw: Json) -> None:
        if items.is_call(raw):
            self._acting()
        # Codex cuts a message at `<oai-mem-citation>`, even where no citation follows.
        if (message := self._messages.get(raw.get("id", ""))) and not message.get("memoryCitation"):
            message["text"] = items.text_of(raw)
        if (item := items.for_history(raw)) is None:
            return
        if self._compaction_items is None:
            self._remember([item])
        else:
            self._compaction_items.append(item)

    def _response_ended(self, usage: Usage | None, *, more: bool) -> None:
        said, self._messages = items.answer_among(self._messages.values()), {}
        # A message that came with a tool call is not the answer.
        self.answer = "" if self._called_tool else said or self.answer
        self._tools_pending, self._called_tool, self._steered = more, False, False
        if usage is None and items.UNMETERED not in self._history:
            self._remember([items.UNMETERED])
        self._notice(backend.Billed(self._thread.model, usage or self._estimate(), more))

    def _fork_response_ended(self, usage: Usage) -> None:
        """Some calls leave no item, so only an answer suggests that no request will follow."""
        if self._compaction_items is not None:
            self._response_ended(usage, more=False)
            return
        if self.answer and not self._steered:
            self.answer, self._continued_after_answer = "", True
        answers = items.answer_among(self._messages.values()) and not self._continued_after_answer
        self._response_ended(usage, more=self._called_tool or not answers)

    def _tools_ended(self, report: Json) -> None:
        # Codex repeats its last report on interrupts, errors and compaction.
        is_new, self._thread.totals = report["total"] != self._thread.totals, report["total"]
        if self._thread.forked and is_new and (usage := _reported(report["last"])):
            self._fork_response_ended(usage)
        if self._tools_pending:
            self._tools_pending = False
            self._notice(backend.Requesting())

    def _item_started(self, item: Json) -> None:
        self.open_items.add(item["id"])
        if item["type"] == "contextCompaction":
            self._compaction_items = []
        elif action := items.action_of(item, finished=False):
            if self._thread.forked and action.kind != "search":
                self._acting()
            self._notice(action)

    def _item_completed(self, item: Json) -> None:
        self.open_items.discard(item["id"])
        if self._thread.forked:
            self._remember(items.reconstructed(item))
        match item["type"]:
            case "userMessage":
                self._steered = True
                self._notice(backend.PromptRecorded())
            case "agentMessage":
                self._messages[item["id"]] = item
                if item["id"] not in self._streamed:
                    self._notice(backend.Said(item["text"]))
            case "contextCompaction":
                summary, self._compaction_items = self._compaction_items, None
                if summary:
                    self._history = items.compacted(self._history, summary)
                    self._notice(backend.Remembered(tuple(self._history), replace=True))
            case _ if action := items.action_of(item, finished=True):
                self._note_subagents(item)
                self._notice(action)

    def _estimate(self) -> Usage:
        history = [item for item in self._history if item != items.UNMETERED]
        return estimates.usage(
            self._thread.model, self._request, history + (self._compaction_items or [])
        )

    def _note_subagents(self, item: Json) -> None:
        for thread_id in [*item.get("receiverThreadIds", ()), item.get("agentThreadId")]:
            if thread_id and item.get("model"):
                self._thread.subagents[thread_id] = item["model"]

    def _acting(self) -> None:
        self._called_tool = True
        self._notice(backend.Acting(billed_late=self._thread.forked))

    def _remember(self, new: list[Json]) -> None:
        if new:
            self._history += new
            self._notice(backend.Remembered(tuple(new)))


def _reported(tokens: Json | None) -> Usage | None:
    """Some providers send zeros in place of no usage."""
    return usage if tokens and (usage := items.usage_of(tokens)).total else None
