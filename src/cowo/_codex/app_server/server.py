"""One running codex app-server: starting it, signing it in, and dispatching its messages."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, Self

import anyio

from cowo._backend import Json, Provider, Streams, ThreadSpec
from cowo._codex.app_server.hooks import Hooks
from cowo._codex.app_server.plan import PlanUsage
from cowo._codex.app_server.process import ServerProcess
from cowo._codex.app_server.rpc import Connection
from cowo._codex.config import advice, databases, known_secrets, providers, settings
from cowo._codex.config.binary import find_binary, with_bundled_tools
from cowo._codex.config.catalogue import LeanCatalogue, is_among
from cowo._codex.config.server_folder import ServerFolder
from cowo._codex.protocol import faults
from cowo._codex.sandbox import environment, git_guard
from cowo._codex.sandbox.scratch import ScratchFolders
from cowo._concurrency.sync_calls import in_thread, tidy_up
from cowo._errors import AgentError, CodexUnavailable, InvalidArgument, RequestRejected
from cowo._folders import codex_home, cowo_home
from cowo._gateway.gateway import Gateway
from cowo._text import encodable

# Codex reads the config anew for each thread, and the user may edit it during a run.
_CONFIG_KEPT_SECONDS = 2
# After these warnings codex carries on without the user's restrictions.
_DROPS_RESTRICTIONS = ("Invalid configuration", "Error parsing rules")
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
_KEY_LOGIN = "codex login (apiKey)"


def unwanted_notifications(streams: Streams) -> list[str]:
    if streams.signs_of_life:
        return [*_UNUSED_NOTIFICATIONS]
    return [*_UNUSED_NOTIFICATIONS, *_OTHER_DELTAS, *([] if streams.text else [_TEXT_DELTAS])]


class Listener(Protocol):
    def receive(self, method: str, params: Json) -> None: ...

    def call_tool(self, request_id: Any, params: Json) -> None: ...

    def server_closed(self) -> None: ...


class Server:
    def __init__(
        self,
        process: ServerProcess,
        env: Mapping[str, str],
        streams: Streams,
        binary: str,
        hooks: Hooks,
        scratch: ScratchFolders,
    ) -> None:
        self.hooks = hooks
        self.plan = PlanUsage()
        self.connection = Connection(process, self._route, self._closed)
        self.request = self.connection.request
        self.env = env
        """The caller's environment, as it was when the server started."""
        self.streams = streams
        self.binary = binary
        self.catalogue = LeanCatalogue(binary, env)
        self.gateway = Gateway(env, wants_deltas=streams.text or streams.signs_of_life)
        self.scratch = scratch
        self.secrets = environment.find_secrets(env)
        self.own_variables: list[str] = []
        """The names of the variables that were changed for the server alone."""
        self.real_home = ""
        self.stand_in_home = ""
        self._has_login_file = False
        self._setting_names: list[str] = []
        self._feature_names: list[str] = []
        self.key_variables: set[str] = set()
        """The variables that the user's config names as holding keys."""
        self.config_warnings: set[str] = set()
        self.skipped_config: list[str] = []
        """Codex's reason for each time that it went on without the user's config or rules."""
        self.sandbox_trials: dict[str, anyio.Lock] = {}
        self.working_sandboxes: set[str] = set()
        self.hook_objections: dict[str, str] = {}
        """The reason why a hook last blocked something, by thread id."""
        self.listeners: dict[str, Listener] = {}
        """The receivers of messages, by thread id, and by turn id for a turn's new sub-agents."""
        self.user_agent = ""
        self.credential: str | None = None
        self.resets_at: float | None = None
        self._configs: dict[str, Json] = {}
        self.configs_expire = 0.0
        self._models: list[Json] | None = None
        self._looking_up = anyio.Lock(fast_acquire=True)

    @classmethod
    async def start(cls, env: Mapping[str, str], streams: Streams, home: Path | None) -> Self:
        """Start a server and sign it in. `home`, if given, replaces the user's codex home."""
        server = await cls._start(env, streams, home, key_variable=None)
        variable = providers.openai_key_variable(env)
        if server.credential or not variable:
            return server
        # Codex ignores the key's variable, so cowo must sign in with the key. Only the ephemeral
        # credential store keeps the key off the disk, and that store would have hidden an existing
        # login. So the server is started again with it, now that there is known to be no login.
        await server.connection.aclose()
        return await cls._start(env, streams, home, variable)

    @classmethod
    async def _start(
        cls, env: Mapping[str, str], streams: Streams, home: Path | None, key_variable: str | None
    ) -> Self:
        chosen = dict(settings.UNATTENDED)
        if key_variable:
            chosen["cli_auth_credentials_store"] = "ephemeral"
        changes = environment.for_server(env) | ({"CODEX_HOME": str(home)} if home else {})

        clean_up = contextlib.AsyncExitStack()

        def prepare() -> tuple[str, str, ServerFolder, Hooks, dict[str, str]]:
            """Do all the blocking set-up in one call to a worker thread.

            Each such call can be slow to return while the caller's thread is busy starting agents.
            """
            binary = str(Path(find_binary(env)).absolute())
            real_home = str(codex_home(env).resolve())
            folder = ServerFolder(cowo_home(env))
            clean_up.push_async_callback(tidy_up, folder.remove)
            hooks = Hooks(folder)
            clean_up.callback(hooks.close)
            chosen.update(hooks.settings() | databases.install(folder.path, binary, env))
            changes.update(git_guard.install(folder.path, env))
            return binary, real_home, folder, hooks, with_bundled_tools({**env, **changes})

        async with clean_up:
            binary, real_home, folder, hooks, variables = await in_thread(prepare, join=True)
            command = [binary, "app-server", *settings.as_arguments(chosen)]
            process = await ServerProcess.spawn(command, variables)
            process.after_stop = clean_up.pop_all()
        server = cls(process, env, streams, binary, hooks, ScratchFolders(folder.path))
        server.own_variables = list(changes)
        server.real_home = real_home
        server.stand_in_home = str(home or "")
        try:
            server._has_login_file = await in_thread(Path(real_home, "auth.json").exists)
            await in_thread(known_secrets.learn_logins, env)
            await server._initialize()
            await server._sign_in(key_variable)
            if server.skipped_config:
                raise advice.config_failure(server.skipped_config[0])
            await hooks.start(server.request)
        except BaseException as error:
            await server.connection.aclose()
            if isinstance(error, AgentError):
                raise CodexUnavailable(f"codex did not start: {error}") from None
            raise
        return server

    async def config(self, cwd: str) -> Json:
        """Return the user's settings as they apply in `cwd`, without those that are unset."""
        if encodable(cwd) != cwd:
            raise InvalidArgument(f"codex cannot work in {encodable(cwd)}, whose name is not UTF-8")
        if time.monotonic() > self.configs_expire:
            self._configs.clear()
            self.configs_expire = time.monotonic() + _CONFIG_KEPT_SECONDS
        if cwd in self._configs:
            return self._configs[cwd]
        async with self._looking_up:
            if cwd not in self._configs:
                try:
                    config = (await self.request("config/read", {"cwd": cwd}))["config"]
                except RequestRejected as error:
                    raise advice.config_failure(error.message) from None
                self._setting_names = list(config)
                self.key_variables.update(providers.key_variables(config))
                self._configs[cwd] = settings.overlay(config)
                known_secrets.learn_config(self._configs[cwd], self.env)
            return self._configs[cwd]

    async def config_for(self, spec: ThreadSpec) -> Json:
        """Return the user's settings with the agent's `config=` laid over them."""
        users = await self.config(spec.cwd)
        return settings.overlay(users, settings.nested(spec.config)) if spec.config else users

    async def setting_names(self, cwd: str) -> list[str]:
        await self.config(cwd)
        async with self._looking_up:
            if not self._feature_names:
                flags = (await self.request("experimentalFeature/list", {"limit": 1000}))["data"]
                self._feature_names = [f"features.{flag['name']}" for flag in flags]
        return self._setting_names + self._feature_names

    async def provider(self, spec: ThreadSpec) -> str | Provider:
        config = await self.config(spec.cwd)
        return providers.choose(spec, config, self.env, has_login_file=self._has_login_file)

    async def models(self) -> list[Json]:
        async with self._looking_up:
            if self._models is None:
                self._models = (await self.request("model/list", {"includeHidden": True}))["data"]
        return self._models

    async def model(self, spec: ThreadSpec) -> str:
        """Return the name under which a thread's model is asked for."""
        if chosen := spec.model or (await self.config_for(spec)).get("model"):
            return chosen
        defaults = (entry["model"] for entry in await self.models() if entry["isDefault"])
        return next(defaults, "unknown")

    async def knows_model(self, model: str) -> bool:
        return is_among(model, tuple(entry["model"] for entry in await self.models()))

    @property
    def uses_api_key(self) -> bool:
        """True if codex's own credential is a key for OpenAI's API, and not a ChatGPT login."""
        return self.credential in (providers.openai_key_variable(self.env) or "", _KEY_LOGIN)

    async def _initialize(self) -> None:
        unwanted = unwanted_notifications(self.streams)
        hello = {
            "clientInfo": {"name": "cowo", "version": await in_thread(_version)},
            "capabilities": {"experimentalApi": True, "optOutNotificationMethods": unwanted},
        }
        self.user_agent = (await self.request("initialize", hello))["userAgent"]
        advice.warn_if_untested(self.user_agent)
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
        method = message["method"]
        params = message.get("params") or {}
        listener = self.listeners.get(params.get("threadId", ""))
        if "id" in message:
            if listener and method == "item/tool/call":
                listener.call_tool(message["id"], params)
            else:
                self._refuse(message["id"], method)
            return
        if method == "account/rateLimits/updated":
            self.plan.update(params["rateLimits"])
            self.resets_at = faults.reset_time(params["rateLimits"]) or self.resets_at
        elif method == "configWarning":
            self.config_warnings.add(params["summary"])
            if params["summary"].startswith(_DROPS_RESTRICTIONS):
                self.skipped_config.append(params.get("details") or params["summary"])
        elif method == "hook/completed" and params["run"]["status"] in ("blocked", "stopped"):
            said = " ".join(entry["text"] for entry in params["run"]["entries"])
            self.hook_objections[params["threadId"]] = said or params["run"]["sourcePath"]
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


def _version() -> str:
    # This import is slow, so it is done while the server starts.
    from importlib.metadata import version

    return version("cowo")
