"""What the leaf asks of whatever runs its turns. Requests and signals are plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from cowo._backend.sampling import Temperature
from cowo._backend.sizes import size_of
from cowo._public import public
from cowo._usage import Usage

Sandbox = Literal["read-only", "workspace-write", "full-access"]
SANDBOXES: tuple[Sandbox, ...] = get_args(Sandbox)
"""From the narrowest to the widest."""
Tier = Literal["flex", "standard", "fast"]
Json = dict[str, Any]
IDLE_TIMEOUT = 1800


@dataclass(frozen=True, slots=True)
class Streams:
    """Which output to stream piece by piece, which costs CPU. Fixed when a server starts."""

    text: bool = False
    signs_of_life: bool = False
    """Text, reasoning and command output."""


@public
@dataclass(frozen=True, slots=True)
class Provider:
    """A service that speaks one of OpenAI's APIs. `key_env` names the variable with its key."""

    base_url: str
    key_env: str | None = None
    api: Literal["responses", "chat"] = field(default="responses", repr=False)
    """Left out of keys, as the same service answers either way."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class ThreadSpec:
    """What stays the same for all turns of a conversation."""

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
    """Servers by name. Empty settings mean the user's server of that name."""
    env: dict[str, str] = field(default_factory=dict)
    config: Json = field(default_factory=dict)
    fleet: str | None = None
    tier: Tier | None = None
    readable: tuple[str, ...] = ()
    """Paths that commands may read although cowo hides them by default."""
    sandbox_given: bool = False
    """Whether the caller chose `sandbox`. The default gives way to a read-only codex config."""
    code_only: bool = False
    """Whether to leave out web search, images and codex's bundled skills."""
    scratch: bool = False
    """Whether commands get a writable temporary folder of their own as TMPDIR."""
    temperature: Temperature | None = None
    max_output_tokens: int | None = None
    strict: bool = False
    """Whether a strict cap applies, so that each request should have a known highest cost."""

    @property
    def can_write(self) -> bool:
        """Whether acting may change anything. Tools run outside the sandbox."""
        return self.sandbox != "read-only" or self.network or bool(self.tools or self.mcp)


@dataclass(frozen=True, slots=True)
class CommandResult:
    exit_code: int | None
    """None if it ran out of time."""
    stdout: str
    stderr: str


@dataclass(frozen=True, slots=True)
class Profile:
    """What the backend's own settings make of a spec."""

    model: str
    identity: Json
    """The settings that decide who answers. A change in them invalidates recorded results."""
    provider: str = ""
    """Its name in codex's config, or its base URL."""
    instruction_files: tuple[str, ...] = ()
    """The names under which an agent finds a folder's instructions, such as AGENTS.md."""
    strict_output_limit: int | None = None
    """The output limit that its requests have under a strict cap, if they can be given one."""


@dataclass(frozen=True, slots=True)
class Ask:
    """A model request that is about to leave."""

    number: int
    """Its place among the requests of its turn."""
    model: str
    tier: str | None = None
    input: int = 0
    """Its input tokens, judged by size."""
    first: bool = True
    """Whether its thread has had no bill yet, so that `input` lacks the backend's own preamble."""
    context_window: int | None = None
    """What the backend's settings say of the model, if anything."""
    unmetered: str | None = None
    """Why the turn's later requests will leave without asking, if they will."""
    most_input: int | None = None
    """The most input tokens that it can be billed, where the request itself has been seen."""
    most_output: int | None = None
    """The output limit that it is sent with, if any."""
    cannot_escape: bool = False
    """Whether its turn's requests all wait for consent, even if a hook fails."""
    may_be_halved: bool = False
    """Whether admission may grant it half of `most_output`, to make room for other requests."""


@dataclass(frozen=True, slots=True)
class Allowance:
    """The terms on which a turn runs on another machine."""

    seconds: float | None = None
    must_ask: bool = False
    """Whether each request waits for the caller's consent. With no limit, none need."""


@dataclass(frozen=True, slots=True)
class TurnRequest:
    conversation: str
    """Turns with the same id share a thread, for as long as the backend has it."""
    spec: ThreadSpec
    prompt: str | None
    """`None` carries on from where the last turn was cut off."""
    history: tuple[Json, ...] = ()
    """All that was `Remembered`, for a backend that has no thread for this conversation."""
    origin: Json | None = None
    """The bookmark of another conversation, whose thread held exactly `history`."""
    forkable: bool = False
    schema: Json | None = None
    effort: str | None = None
    images: tuple[str, ...] = ()
    idle_timeout: float = IDLE_TIMEOUT
    host: str | None = None
    """Where the conversation's last turn was `Begun`."""
    remote_handle: Json | None = None
    """The last `Checkpoint` of a turn to pick up, instead of starting one."""
    reserve: float = 0
    """The share of a plan's window to leave unused."""

    @property
    def size(self) -> int:
        """The bytes that it gives the model to read."""
        tools = [(tool.description, tool.parameters) for tool in self.spec.tools]
        images = [{"type": "input_image"}] * len(self.images)
        texts = self.prompt, self.spec.instructions, self.schema
        return size_of((texts, tools, images, self.history))


@dataclass(frozen=True, slots=True)
class Queued:
    """The turn waits for a machine, until it has `Begun`."""


@dataclass(frozen=True, slots=True)
class Begun:
    host: str


@dataclass(frozen=True, slots=True)
class HostGone:
    """The conversation's next turn may go to any machine."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The turn outlives this process. Its handle gets another process the signals that follow."""

    remote_handle: Json | None
    """None once there is nothing left to pick up."""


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
class Remarked:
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
    """Zero if the provider turned the request away, and None if it was cut off unreported."""
    ask: Ask | None = None
    serial: int | None = None
    """Rises within a remote turn, so that a bill which is delivered twice counts once."""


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
    """What has become of a remote turn's folder so far. It comes as the turn begins and ends."""

    turn_id: str
    trace: Json


@dataclass(frozen=True, slots=True)
class FolderQuestion:
    """A question to a fleet's worker, about the folder that a spec's turns work in."""

    spec: ThreadSpec
    turn_ids: tuple[str, ...]
    """The turns whose last `Traced` the caller has not had."""
    since: float
    """Changes in ignored files are of interest from this time on."""


@dataclass(frozen=True, slots=True)
class Observed:
    """What a turn looks at or does, in full. It stays on the machine that has the files."""

    kind: Literal["call", "command", "edit", "image", "tool", "search", "subagent", "unknown"]
    subject: str = ""
    """The command line, the file or, for a call that has yet to run, all of its text."""
    cwd: str = ""
    exit_code: int | None = None
    """None while the command runs."""
    output: str = ""
    seconds: float = 0
    reported_at: float | None = None
    """When codex sent word of it, which a busy machine may bring late."""


Progress = (
    PromptRecorded
    | Remembered
    | Acting
    | Action
    | Said
    | Remarked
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
        """Asked when a machine is ready for a `Queued` turn, and at each report from there.

        None if it must not begin or go on; it is then being cancelled.
        """

    async def call_tool(self, name: str, arguments: Any) -> tuple[str, bool]:
        """Return the text for the model, and whether the call succeeded.

        A `CowoError` ends the turn with that error.
        """


class TurnBackend(Protocol):
    """All methods run on the engine's loop, and are cancelled through anyio scopes only."""

    async def profile(self, spec: ThreadSpec) -> Profile:
        """Resolve a spec, or refuse it, at no cost."""

    async def run_turn(self, request: TurnRequest, observer: Observer) -> None:
        """Signal `Answered` or raise a `CowoError`.

        Cancellation interrupts the turn and ends its commands first. The answer is a signal
        so that one which lands in that moment is not lost.
        """

    async def steer(self, conversation: str, text: str) -> bool:
        """Add a message to the running turn. False if there is none."""

    async def release(self, conversation: str, *, keep_bookmarks: bool = False) -> None:
        """Free the thread, if there is one. Never raises."""

    async def aclose(self) -> None: ...


class RemoteBackend(TurnBackend, Protocol):
    async def folder_report(self, question: FolderQuestion, host: str | None) -> Json:
        """Ask the worker `host` about its folder or, if that has gone, any other."""


class Backend(TurnBackend, Protocol):
    def known_profile(self, spec: ThreadSpec) -> Profile | None:
        """What `profile` would say, if that is known at once. Safe on any thread."""

    async def run_command(
        self,
        spec: ThreadSpec,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        cwd: str | None = None,
    ) -> CommandResult:
        """Run a shell line, or a program with its arguments, on this machine and with no model.

        It has the sandbox and variables of a turn of `spec`, and leaves no child running. Of each
        stream, the first and the last megabyte are kept.
        """
