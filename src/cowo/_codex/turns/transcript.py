"""Turning a turn's notifications from codex into signals for the observer, and into an answer.

An ordinary thread reports *raw* items and responses, exactly as the provider sent them. A forked
thread does not, so its history and the ends of its responses are inferred from other notifications.
"""

from collections.abc import Callable
from typing import Literal

from cowo import _backend as backend
from cowo._backend import Json
from cowo._codex.config import advice
from cowo._codex.protocol import faults, items
from cowo._codex.protocol.responses import Response
from cowo._codex.thread_setup import history
from cowo._codex.thread_setup.threads import Thread
from cowo._codex.turns.answer import AnswerBuilder
from cowo._codex.turns.observations import Observations
from cowo._errors import CowoError, Postponed, ProviderError, RateLimited, RequestRejected


class Transcript:
    def __init__(
        self, thread: Thread, request: backend.TurnRequest, notice: Callable[[backend.Signal], None]
    ) -> None:
        self.rejection: CowoError | None = None
        """The error with which cowo must end the turn, although codex would retry or accept it."""
        self.open_items: set[str] = set()
        """The ids of the messages, reasoning and commands that are under way."""
        self._thread = thread
        self._prompt = request.prompt
        self._history = list(request.history)
        self._notice = notice
        self._observations = Observations(request.spec.cwd, forked=thread.forked, notice=notice)
        self._compaction_items: list[Json] | None = None
        self._answer = AnswerBuilder(
            request.history if request.prompt is None else (), self._remark
        )
        self._message_ids: list[str] = []
        """The ids of the latest response's messages, including any that codex then dropped."""
        self._response = Response()
        """The latest response that has ended."""
        self._called_tool = False
        self._tools_pending = False
        self._steered = False
        """True if a user message has arrived since the last response."""
        self._streamed: set[str] = set()

    @property
    def answer(self) -> str:
        return "" if self.rejection else self._answer.text

    def read(self, method: str, params: Json) -> None:
        self._observations.read(method, params)
        match method:
            case "rawResponseItem/completed":
                self._raw_item(params["item"])
            case "rawResponse/completed":
                self._response_ended(params["responseId"], has_usage=_is_usage(params.get("usage")))
            case "thread/tokenUsage/updated":
                self._tools_ended(params["tokenUsage"])
            case "item/started":
                self._item_started(params["item"])
            case "item/completed":
                self._item_completed(params["item"])
            case "item/agentMessage/delta":
                self._streamed.add(params["itemId"])
                self._notice(backend.Said(params["delta"]))
            case "error":
                self._error(params["error"], will_retry=params["willRetry"])

    def read_subagent(self, method: str, params: Json) -> None:
        if method == "item/completed":
            self._note_subagents(params["item"])

    def complete(self) -> None:
        """Check the last response, once codex has reported the turn as completed.

        On a fork, this is the only sign that a response without usage has ended.
        """
        if self._message_ids:
            self._called_tool = False
            self._response_ended(None, has_usage=False)
        self.rejection = self.rejection or faults.from_response(self._response)
        if isinstance(self.rejection, ProviderError):
            # A retry must not continue from half a message.
            self._rebuild_with(history.without_last_response(self._history))

    def _error(self, error: Json, *, will_retry: bool) -> None:
        self._called_tool = False
        self._answer.drop_candidates()
        self._message_ids.clear()
        self.open_items.clear()
        responses = self._thread.log.responses()
        behind = responses.errors_behind(faults.cause_of(error), faults.status_of(error))
        limit = self._thread.output_limit
        if faults.is_cut_by_output_limit(error) and limit.raise_after_cut():
            self.rejection = Postponed(f"its answer was cut, and now gets {limit.tokens:,} tokens")
        elif rejection := faults.unusable_response(error):
            self.rejection = rejection
        elif faults.refuses_encrypted_history(error):
            self._drop_encrypted(error)
        elif final := faults.from_provider(behind):
            self.rejection = final
        elif will_retry:
            failure = faults.from_turn(error)
            self._notice(backend.RequestRetried(failure.message, isinstance(failure, RateLimited)))

    def _drop_encrypted(self, error: Json) -> None:
        plain = history.without_encrypted(self._history)
        if plain == self._history and not self._thread.forked:
            self.rejection = RequestRejected(faults.from_turn(error).message)
        else:
            self._rebuild_with(plain)
            self.rejection = Postponed("its encrypted history was refused, and has been left out")

    def _raw_item(self, raw: Json) -> None:
        self._answer.restore_text(raw)
        if items.is_call(raw):
            self._acting()
        if self._compaction_items is None:
            self._remember(new := history.from_raw(raw))
            # Codex reports the prompt again later, but it may die before that.
            if any(self._is_the_prompt(item) for item in new):
                self._notice(backend.PromptRecorded())
        else:
            self._compaction_items += history.from_raw(raw)

    def _is_the_prompt(self, item: Json) -> bool:
        return item.get("role") == "user" and items.text_of(item) == self._prompt

    def _response_ended(self, response_id: str | None, *, has_usage: bool) -> None:
        self._take_response(response_id)
        if self._called_tool:
            self._answer.withdraw()
        else:
            self._answer.choose()
        self._tools_pending = self._called_tool
        self._called_tool = False
        self._steered = False
        if not has_usage and items.UNMETERED not in self._history:
            self._remember([items.UNMETERED])

    def _take_response(self, response_id: str | None) -> None:
        response_id = response_id or self._thread.response_id
        self._thread.response_id = None
        responses = self._thread.log.responses()
        if response_id and not responses.has_seen_one:
            advice.warn_of_silent_log()
        self._response = responses.take(response_id, self._message_ids)
        self._message_ids = []

    def _fork_response_ended(self) -> None:
        """Handle the end of a fork's response.

        Some tool calls leave no item on a fork. A further response, with no new user message, shows
        that the one before it was not the answer after all.
        """
        if self._compaction_items is None and self.answer and not self._steered:
            self._answer.withdraw_last()
        self._response_ended(None, has_usage=True)

    def _tools_ended(self, report: Json) -> None:
        # Codex repeats its last report on interrupts, errors and compaction.
        is_new = report["total"] != self._thread.totals
        self._thread.totals = report["total"]
        if self._thread.forked and is_new and _is_usage(report["last"]):
            self._fork_response_ended()
        if self._tools_pending:
            self._tools_pending = False
            self._notice(backend.Requesting())

    def _item_started(self, item: Json) -> None:
        self.open_items.add(item["id"])
        if item["type"] == "contextCompaction":
            self._compaction_items = []
            self._response = Response()
        elif item["type"] == "agentMessage":
            self._message_ids.append(item["id"])
        elif action := items.action_of(item, finished=False):
            if self._thread.forked and action.kind != "search":
                self._acting()
            self._notice(action)

    def _item_completed(self, item: Json) -> None:
        self.open_items.discard(item["id"])
        if self._thread.forked:
            if raw := self._thread.log.responses().uncut_message(item["id"]):
                item["text"] = item["text"] if item.get("memoryCitation") else items.text_of(raw)
            self._remember(history.from_fork(item, self._thread.images))
        match item["type"]:
            case "userMessage":
                self._steered = True
                self._notice(backend.PromptRecorded())
            case "agentMessage":
                self._thread.log.responses().claim_message(item["id"])
                self._answer.add(item)
                if item["id"] not in self._streamed:
                    self._notice(backend.Said(item["text"]))
            case "reasoning":
                self._remark("\n\n".join(item.get("summary") or ()), "reasoning")
            case "contextCompaction":
                self._compacted()
            case _ if action := items.action_of(item, finished=True):
                self._note_subagents(item)
                self._notice(action)

    def _compacted(self) -> None:
        """Replace the history once codex has compacted it into a summary.

        OpenAI's summary is an encrypted item, and that of other providers is a message.
        """
        # No usage report has marked the end of the summary's response, so it is taken here.
        if self._thread.forked and self._thread.response_id:
            self._take_response(None)
        responses = self._thread.log.responses()
        summary = self._compaction_items or []
        self._compaction_items = None
        if not summary and self._response.is_only_text:
            summary = self._response.output
        elif not summary and (item := responses.take_summary(self._response)):
            summary = [item]
        for item in summary:
            responses.claim_message(item.get("id", ""))
        if summary:
            self._replace_history(history.compacted(self._history, summary))

    def _rebuild_with(self, new: list[Json]) -> None:
        self._thread.outdated = True
        self._replace_history(new)

    def _replace_history(self, new: list[Json]) -> None:
        self._history = new
        self._notice(backend.Remembered(tuple(new), replace=True))

    def _remark(self, text: str, kind: Literal["message", "reasoning"] = "message") -> None:
        if text.strip():
            self._notice(backend.RemarkMade(kind, text))

    def _note_subagents(self, item: Json) -> None:
        for thread_id in [*item.get("receiverThreadIds", ()), item.get("agentThreadId")]:
            if thread_id and item.get("model"):
                self._thread.subagents.add(thread_id)

    def _acting(self) -> None:
        self._called_tool = True
        self._answer.withdraw()
        self._notice(backend.Acting())

    def _remember(self, new: list[Json]) -> None:
        if new:
            self._history += new
            self._notice(backend.Remembered(tuple(new)))


def _is_usage(tokens: Json | None) -> bool:
    """Return False if the usage is missing or all zeros, as some providers send."""
    return bool(tokens and items.usage_of(tokens).total)
