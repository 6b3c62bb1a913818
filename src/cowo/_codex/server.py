"""One running app-server: its start, its credential, and where its messages go."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Protocol, Self

import anyio

from cowo._backend import Json, Streams
from cowo._codex import faults, providers
from cowo._codex.binary import find_binary
from cowo._codex.process import ServerProcess
from cowo._codex.rpc import Connection
from cowo._errors import AgentError, CodexUnavailable, RequestRejected
from cowo._text import looks_secret

SETTINGS = (
    "features.shell_snapshot=false",  # It starts a login shell for every thread.
    "allow_login_shell=false",  # A login shell loses the caller's virtualenv.
    "thread_unload_delay_secs=0",
    "features.unbounded_connection_retries=false",
    "agents.enabled=false",
    "features.instant_interrupt=false",  # Steering would drop a request that is paid for.
    "features.goals=false",  # Goals let a thread start turns by itself.
    "features.apps=false",  # Apps and plugins act outside the sandbox, unasked.
    "features.plugins=false",
    "tools.experimental_request_user_input.enabled=false",  # Nobody is there to reply.
)
_TEXT_DELTAS = "item/agentMessage/delta"
_OTHER_DELTAS = (
    "item/commandExecution/outputDelta",
    "item/fileChange/outputDelta",
    "item/plan/delta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
)
_UNUSED_NOTIFICATIONS = (
    "item/reasoning/summaryPartAdded",
    "thread/settings/updated",
    "thread/started",
    "thread/status/changed",
    "turn/diff/updated",
)
_DENIED = {"decision": {"denied": {"rejection": "Nobody is here to approve this."}}}
REFUSALS: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
    "applyPatchApproval": _DENIED,
    "execCommandApproval": _DENIED,
}
_METHOD_NOT_FOUND = -32601


def unwanted_notifications(streams: Streams) -> list[str]:
    if streams.signs_of_life:
        return [*_UNUSED_NOTIFICATIONS]
    return [*_UNUSED_NOTIFICATIONS, *_OTHER_DELTAS, *([] if streams.text else [_TEXT_DELTAS])]


class Listener(Protocol):
    def receive(self, method: str, params: Json) -> None: ...

    def call_tool(self, request_id: Any, params: Json) -> None: ...

    def server_closed(self) -> None: ...


class Server:
    def __init__(self, process: ServerProcess, env: Mapping[str, str], streams: Streams) -> None:
        self.connection = Connection(process, self._route, self._closed)
        self.request = self.connection.request
        self.env = env
        self.streams = streams
        self.secrets = [name for name, value in env.items() if looks_secret(name, value)]
        self.listeners: dict[str, Listener] = {}
        """By thread id, and by turn id for the sub-agents of that turn."""
        self.user_agent = ""
        self.credential: str | None = None
        self.resets_at: float | None = None
        self._configs: dict[str, Json] = {}
        self._default_model: str | None = None
        self._looking_up = anyio.Lock(fast_acquire=True)

    @classmethod
    async def start(cls, env: Mapping[str, str], streams: Streams) -> Self:
        server = await cls._start(env, streams, key_variable=None)
        variable = providers.openai_key_variable(env)
        if server.credential or not variable:
            return server
        # Codex ignores the variable, and keeps a key off the disk only in a mode that would
        # have hidden an existing login. Hence the second start.
        await server.connection.aclose()
        return await cls._start(env, streams, variable)

    @classmethod
    async def _start(
        cls, env: Mapping[str, str], streams: Streams, key_variable: str | None
    ) -> Self:
        settings = [*SETTINGS, *(['cli_auth_credentials_store="ephemeral"'] * bool(key_variable))]
        binary = await anyio.to_thread.run_sync(find_binary, env)
        command = [binary, "app-server", *(f"--config={each}" for each in settings)]
        server = cls(await ServerProcess.spawn(command, env), env, streams)
        try:
            await server._initialize()
            await server._sign_in(key_variable)
        except BaseException as error:
            await server.connection.aclose()
            if isinstance(error, AgentError):
                raise CodexUnavailable(f"codex did not start: {error}") from None
            raise
        return server

    async def config(self, cwd: str) -> Json:
        """The user's settings as they apply in `cwd`."""
        async with self._looking_up:
            if cwd not in self._configs:
                self._configs[cwd] = (await self.request("config/read", {"cwd": cwd}))["config"]
        return self._configs[cwd]

    async def default_model(self) -> str:
        async with self._looking_up:
            if self._default_model is None:
                models = (await self.request("model/list", {}))["data"]
                defaults = (model["model"] for model in models if model["isDefault"])
                self._default_model = next(defaults, "unknown")
        return self._default_model

    async def _initialize(self) -> None:
        unwanted = unwanted_notifications(self.streams)
        hello = {
            "clientInfo": {
                "name": "cowo",
                "version": await anyio.to_thread.run_sync(version, "cowo"),
            },
            "capabilities": {"experimentalApi": True, "optOutNotificationMethods": unwanted},
        }
        self.user_agent = (await self.request("initialize", hello))["userAgent"]
        self.connection.send({"method": "initialized"})

    async def _sign_in(self, key_variable: str | None) -> None:
        if key_variable:
            key = self.env[key_variable].strip()
            await self.request("account/login/start", {"type": "apiKey", "apiKey": key})
            self.credential = key_variable
            return
        try:
            state = await self.request("account/read", {})
        except RequestRejected as error:
            if "workspace routing" not in error.message:
                raise
            # Offline, or with a lapsed ChatGPT login, other providers must still work.
            self.credential = "codex login (chatgpt, which did not confirm it)"
            return
        if not state["requiresOpenaiAuth"]:
            self.credential = "custom provider"
        elif state.get("account"):
            self.credential = f"codex login ({state['account']['type']})"

    def _route(self, message: Json) -> None:
        method, params = message["method"], message.get("params") or {}
        listener = self.listeners.get(params.get("threadId", ""))
        if "id" in message:
            if listener and method == "item/tool/call":
                listener.call_tool(message["id"], params)
            else:
                self._refuse(message["id"], method)
            return
        if method == "account/rateLimits/updated":
            self.resets_at = faults.reset_time(params["rateLimits"]) or self.resets_at
        elif method == "turn/started" and listener is None:
            listener = self.listeners.get(params["turn"].get("rootTurnId"))
        if listener:
            listener.receive(method, params)

    def _refuse(self, request_id: Any, method: str) -> None:
        if method in REFUSALS:
            self.connection.send({"id": request_id, "result": REFUSALS[method]})
        else:
            error = {"code": _METHOD_NOT_FOUND, "message": f"cowo does not handle {method}"}
            self.connection.send({"id": request_id, "error": error})

    def _closed(self) -> None:
        for listener in set(self.listeners.values()):
            listener.server_closed()
