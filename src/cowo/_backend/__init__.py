"""The interface to a backend, which runs turns (a prompt and the work up to its answer).

A backend reports a turn's progress as signals. A fleet is a remote backend of worker machines.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from cowo._backend.sampling import Temperature
from cowo._backend.sizes import size_of
from cowo._public import public
from cowo._usage import Usage

Sandbox = Literal["read-only", "workspace-write", "full-access"]
SANDBOXES: tuple[Sandbox, ...] = get_args(Sandbox)
"""The sandboxes, from the narrowest to the widest."""
Tier = Literal["flex", "standard", "fast"]
Json = dict[str, Any]
IDLE_TIMEOUT = 1800


@dataclass(frozen=True, slots=True)
class Streams:
    """The kinds of output to stream piece by piece, which costs CPU. It is set per server."""

    text: bool = False
    signs_of_life: bool = False
    """True to stream text, reasoning and command output, which show that a turn is not stuck."""


@public
@dataclass(frozen=True, slots=True)
class Provider:
    """A service that speaks one of OpenAI's APIs. `key_env` names the variable with its key."""

    base_url: str
    key_env: str | None = None
    api: Literal["responses", "chat"] = field(default="responses", repr=False)
    """The API to call. Recorded answers do not depend on it, as the same service answers."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class ThreadSpec:
    """The settings that stay the same for all turns of a conversation."""

    cwd: str
    sandbox: Sandbox = "read-only"
    model: str | None = None
    provider: str | Provider | None = None
    instructions: str | None = None
    lean: bool = False
    network: bool = False
    subagents: bool = False
    tools: tuple[ToolSpec, ...] = ()
    mcp: dict[str, Json] = field(default_factory=dict)
    """The MCP servers by name. Empty settings mean the user's configured server of that name."""
    env: dict[str, str] = field(default_factory=dict)
    config: Json = field(default_factory=dict)
    fleet: str | None = None
    tier: Tier | None = None
    readable: tuple[str, ...] = ()
    """Paths that commands may read although cowo hides them by default."""
    sandbox_given: bool = False
    """True if the caller chose `sandbox`. If not, a read-only codex config overrides it."""
    code_only: bool = False
    """True to leave out web search, images and codex's bundled skills."""
    scratch: bool = False
    """True if commands get a writable temporary folder of their own as TMPDIR."""
    temperature: Temperature | None = None
    max_output_tokens: int | None = None
    strict: bool = False
    """True if a strict budget applies, so that each request needs a known highest cost."""

    @property
    def can_write(self) -> bool:
        """True if the agent may change anything. Tools count, as they run outside the sandbox."""
        return self.sandbox != "read-only" or self.network or bool(self.tools or self.mcp)


@dataclass(frozen=True, slots=True)
class CommandOutput:
    exit_code: int | None
    """The exit code, or None if the command timed out."""
    stdout: str
    stderr: str


@dataclass(frozen=True, slots=True)
class Profile:
    """The model and provider that a `ThreadSpec` resolves to under the backend's own settings."""

    model: str
    identity: Json
    """The settings that decide who answers. A change in them invalidates recorded results."""
    provider: str = ""
    """The provider's name in codex's config, or its base URL."""
    instruction_files: tuple[str, ...] = ()
    """The names under which an agent finds a folder's instructions, such as AGENTS.md."""
    strict_output_limit: int | None = None
    """The output limit of a request under a strict budget, or None if none can be set."""


@dataclass(frozen=True, slots=True)
class Ask:
    """A model request that is waiting for the budget's permission to be sent."""

    number: int
    """The request's position among the requests of its turn."""
    model: str
    tier: str | None = None
    input: int = 0
    """The request's input tokens, estimated from its size."""
    first: bool = True
    """True if the thread has had no bill yet, so that `input` lacks the backend's own preamble."""
    context_window: int | None = None
    """The model's context window, if the backend's settings state it."""
    unmetered: str | None = None
    """The reason why the turn's later requests will be sent without permission, if they will."""
    most_input: int | None = None
    """An upper bound on the input tokens, known only if the request's body has been seen."""
    most_output: int | None = None
    """The output limit that the request is sent with, if any."""
    cannot_escape: bool = False
    """True if the turn's requests all wait for permission, even if codex's hook for that fails."""
    may_be_halved: bool = False
    """True if the request may be granted half of `most_output`, to leave budget for others."""


@dataclass(frozen=True, slots=True)
class Allowance:
    """The terms on which a turn runs on another machine."""

    seconds: float | None = None
    must_ask: bool = False
    """True if each request waits for the caller's permission, which only a limit requires."""


@dataclass(frozen=True, slots=True)
class TurnRequest:
    conversation: str
    """Turns with the same id share a thread, for as long as the backend has it."""
    spec: ThreadSpec
    prompt: str | None
    """The prompt, or None to carry on from where the last turn was cut off."""
    history: tuple[Json, ...] = ()
    """The items of all `Remembered` signals, from which a backend can rebuild a missing thread."""
    origin: Json | None = None
    """The `Answered.bookmark` of a conversation to fork, whose thread held exactly `history`."""
    forkable: bool = False
    schema: Json | None = None
    effort: str | None = None
    images: tuple[str, ...] = ()
    idle_timeout: float = IDLE_TIMEOUT
    host: str | None = None
    """The machine that ran the conversation's last turn, as `Begun` reported it."""
    remote_handle: Json | None = None
    """The last `Checkpoint` of a turn to pick up, instead of starting one."""
    reserve: float = 0
    """The share of a ChatGPT plan's usage window to leave unused."""

    @property
    def size(self) -> int:
        """The number of bytes that the model is given to read."""
        tools = [(tool.description, tool.parameters) for tool in self.spec.tools]
        images = [{"type": "input_image"}] * len(self.images)
        texts = self.prompt, self.spec.instructions, self.schema
        return size_of((texts, tools, images, self.history))


@dataclass(frozen=True, slots=True)
class Queued:
    """The turn is waiting for a worker machine. `Begun` follows when it has one."""


@dataclass(frozen=True, slots=True)
class Begun:
    host: str


@dataclass(frozen=True, slots=True)
class HostGone:
    """The conversation's machine is gone, so its next turn may go to any machine."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A remote turn's position, from which another process can follow it if this one dies."""

    remote_handle: Json | None
    """The handle with which to pick up the turn, or None once there is nothing left to pick up."""


@dataclass(frozen=True, slots=True)
class PromptRecorded:
    """The prompt is in the history, so a retry must not send it again."""


@dataclass(frozen=True, slots=True)
class Remembered:
    """Opaque items to add to the history or, after compaction, to replace it with."""

    items: tuple[Json, ...]
    replace: bool = False


@dataclass(frozen=True, slots=True)
class Acting:
    """The model has asked for a tool, which may have run by now."""


@dataclass(frozen=True, slots=True)
class Action:
    """A command, file change or tool call, reported as it starts and again as it ends."""

    id: str
    kind: Literal["command", "edit", "tool", "search", "subagent"]
    summary: str
    status: Literal["started", "succeeded", "failed"]
    output: str = ""
    exit_code: int | None = None


@dataclass(frozen=True, slots=True)
class RemarkMade:
    """A whole message that is not the answer, or a summary of the model's reasoning."""

    kind: Literal["message", "reasoning"]
    text: str


@dataclass(frozen=True, slots=True)
class Said:
    """The next piece of a message's text."""

    text: str


@dataclass(frozen=True, slots=True)
class Billed:
    model: str
    usage: Usage | None
    """The tokens: zero if the provider refused the request, None if it was cut off unreported."""
    ask: Ask | None = None
    serial: int | None = None
    """A number that rises within a remote turn, so that a bill delivered twice counts once."""


@dataclass(frozen=True, slots=True)
class Requesting:
    """The tools have finished, and the turn needs another request."""


@dataclass(frozen=True, slots=True)
class Sent:
    """A request is leaving. One that is never `Billed` counts as cut off."""

    ask: Ask


@dataclass(frozen=True, slots=True)
class RequestRetried:
    """A request failed, and the backend is trying it again by itself."""

    reason: str
    rate_limited: bool


@dataclass(frozen=True, slots=True)
class Answered:
    text: str
    bookmark: Json | None = None


@dataclass(frozen=True, slots=True)
class Traced:
    """A record of the changes in a remote turn's folder, sent as the turn begins and ends."""

    turn_id: str
    trace: Json


@dataclass(frozen=True, slots=True)
class FolderQuestion:
    """A question to a fleet's worker, about the folder that a spec's turns work in."""

    spec: ThreadSpec
    turn_ids: tuple[str, ...]
    """The turns whose last `Traced` the caller has not had."""
    since: float
    """The time from which changes to git-ignored files are to be reported."""


@dataclass(frozen=True, slots=True)
class Observed:
    """The full record of one thing that a turn read or did. It never leaves the turn's machine."""

    kind: Literal["call", "command", "edit", "image", "tool", "search", "subagent", "unknown"]
    subject: str = ""
    """The command line, the file or, for a call that has yet to run, all of its text."""
    cwd: str = ""
    exit_code: int | None = None
    """The command's exit code, or None while it runs."""
    output: str = ""
    seconds: float = 0
    reported_at: float | None = None
    """The time at which codex sent the report. On a busy machine, it can arrive much later."""


Progress = (
    PromptRecorded
    | Remembered
    | Acting
    | Action
    | Said
    | RemarkMade
    | Billed
    | Requesting
    | Sent
    | RequestRetried
    | Answered
    | Traced
)
Signal = Progress | Observed | Queued | Begun | HostGone | Checkpoint


class Observer(Protocol):
    def notice(self, signal: Signal) -> None:
        """Take a signal, in order, without blocking or raising."""

    async def saved(self) -> None:
        """Wait until the journal has all that has been noticed, or raise `JournalError`."""

    async def admit(self, ask: Ask) -> int | None:
        """Wait until a request may leave, or raise. Return its output limit if that was lowered."""

    def allowance(self) -> Allowance | None:
        """Return a remote turn's terms, when a machine is ready and at each report from it.

        Return None if the turn must not begin or go on, because it is being cancelled.
        """

    async def call_tool(self, name: str, arguments: Any) -> tuple[str, bool]:
        """Return the text for the model, and whether the call succeeded.

        A `CowoError` ends the turn with that error.
        """


class TurnBackend(Protocol):
    """A runner of turns. Its methods run on cowo's own loop, and only anyio scopes cancel them."""

    async def profile(self, spec: ThreadSpec) -> Profile:
        """Resolve a spec, or refuse it, at no cost."""

    async def run_turn(self, request: TurnRequest, observer: Observer) -> None:
        """Signal `Answered` or raise a `CowoError`.

        Cancellation interrupts the turn and ends its commands first. The answer is a signal
        so that one which lands in that moment is not lost.
        """

    async def steer(self, conversation: str, text: str) -> bool:
        """Add a message to the running turn. Return False if no turn is running."""

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        """Free the conversation's thread, if it has one. This never raises."""

    async def aclose(self) -> None: ...


class RemoteBackend(TurnBackend, Protocol):
    async def folder_report(self, question: FolderQuestion, host: str | None) -> Json:
        """Ask the worker `host` about its folder or, if that has gone, any other."""


class Backend(TurnBackend, Protocol):
    def known_profile(self, spec: ThreadSpec) -> Profile | None:
        """Return the result of `profile` if it is already known. Any thread may call this."""

    async def run_command(
        self,
        spec: ThreadSpec,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        cwd: str | None = None,
    ) -> CommandOutput:
        """Run a shell line, or a program with its arguments, on this machine and with no model.

        It has the sandbox and variables of a turn of `spec`, and leaves no child running. Of each
        stream, the first and the last megabyte are kept.
        """
