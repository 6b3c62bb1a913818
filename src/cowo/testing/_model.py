"""The scripted model: a local stand-in for OpenAI's API, whose replies a test's function decides.

It comes with a temporary codex home folder whose config sends codex's requests to it.
"""

import contextlib
import json
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from cowo._backend import Json
from cowo._checks import one_of
from cowo._runtime.runtime import Runtime, using
from cowo._usage import Usage
from cowo.testing._account import ScriptedAccount, sign_in, tls_context
from cowo.testing._http import ScriptedServer
from cowo.testing._replies import Call, Fault, Reply
from cowo.testing._requests import Request, Transport
from cowo.testing._schemas import invent, strict_violation
from cowo.testing._service import Channel
from cowo.testing._wire import last_event, new_id, output_events

ReplyFunction = Callable[[Request], Any]
Login = Literal["key", "chatgpt"]

_OWN_PROVIDER = """\
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{url}"
wire_api = "responses"
supports_websockets = {websocket}
# Every scripted fault should reach cowo, and at once.
request_max_retries = 0
stream_max_retries = 0
"""
_BUILT_IN_PROVIDER = """\
openai_base_url = "{url}"
chatgpt_base_url = "{origin}/backend-api"
features.enable_request_compression = false
"""
# An empty variable counts as unset. This keeps the user's own settings out of a scripted run.
_ISOLATED = dict.fromkeys(
    (
        *("OPENAI_API_KEY", "CODEX_API_KEY", "OPENAI_BASE_URL", "COWO_RUN_ID", "COWO_TEMPORAL"),
        *("COWO_BUDGET", "COWO_CACHE", "COWO_CONCURRENCY", "COWO_JOURNAL", "COWO_SANDBOX"),
    ),
    "",
)


class ScriptedModel:
    """A running scripted model, with the requests that it got. `scripted_model()` creates one."""

    def __init__(
        self,
        folder: Path,
        reply: ReplyFunction | None,
        model: str,
        transport: Transport,
        login: Login | None,
    ) -> None:
        self.reply = reply
        """The function that answers each request. If it is or returns None, an answer is invented.
        """
        self.usage = Usage(input=900, output=100)
        """The usage that each request is billed, unless its `Reply` says otherwise."""
        self.requests: list[Request] = []
        self.warmups: list[Request] = []
        """The requests with which codex prepares a WebSocket. They are answered, and are free."""
        self.billed = Usage()
        self.in_flight = 0
        self.peak = 0
        """The most requests that were in flight at once."""
        self.errors: list[BaseException] = []
        self.name = model
        self.transport = transport
        self.socket_fault = None if transport == "websocket" else Fault(426)
        """The error to return when codex opens a WebSocket, if any. After a 426, codex uses HTTP.
        """
        self.account = ScriptedAccount() if login == "chatgpt" else None
        self._changed = threading.Condition()
        authority = folder / "authority.pem"
        self._server = ScriptedServer(self, tls_context(authority) if self.account else None)

        origin = self._server.origin
        self.url = origin + ("/backend-api/codex" if self.account else "/v1")
        self.codex_home = folder / "codex"
        self.codex_home.mkdir()
        provider = (_BUILT_IN_PROVIDER if login else _OWN_PROVIDER).format(
            url=self.url, origin=origin, websocket=json.dumps(transport == "websocket")
        )
        config = f"model = {json.dumps(model)}\n{provider}\n[analytics]\nenabled = false\n"
        (self.codex_home / "config.toml").write_text(config)
        self.env = {
            **_ISOLATED,
            "CODEX_HOME": str(self.codex_home),
            "COWO_HOME": str(folder / "cowo"),
            "NO_PROXY": "127.0.0.1",
        }
        """The environment variables that make a subprocess's agents use this model too."""
        if login == "key":
            self.env["OPENAI_API_KEY"] = "sk-made-up-for-the-scripted-model"
        elif login == "chatgpt":
            sign_in(self.codex_home)
            self.env["CODEX_CA_CERTIFICATE"] = str(authority)
            for action in "REFRESH", "REVOKE":
                self.env[f"CODEX_{action}_TOKEN_URL_OVERRIDE"] = f"{origin}/oauth/token"

    @property
    def prompts(self) -> list[str]:
        return [request.prompt for request in self.requests]

    def wait_until(self, condition: Callable[[], object], timeout: float = 60) -> None:
        """Block until `condition()` is true. It is checked whenever a request starts or ends."""
        with self._changed:
            if not self._changed.wait_for(condition, timeout):
                raise TimeoutError(f"still waiting, with {self.in_flight} requests in flight")

    def refuse_socket(self) -> Fault | None:
        return self.socket_fault

    def page(self, path: str) -> Json | Fault:
        return (self.account and self.account.page(path, self._server.origin)) or Fault(404)

    def serve(self, request: Request, channel: Channel) -> None:
        response_id = new_id("resp")
        if request.body.get("generate") is False:
            self.warmups.append(request)
            channel.stream(output_events(Reply(), request, response_id))
            channel.stream(filter(None, [last_event(Reply(), Usage(), {"id": response_id})]))
            return
        with self._changed:
            self.requests.append(request)
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
            self._changed.notify_all()
        usage = None
        ending = None
        try:
            reply = self._decide(request)
            if isinstance(reply, Reply) and not channel.hangs_up_within(reply.delay):
                channel.begin_stream(self.account.headers() if self.account else {})
                if self.account and request.transport == "websocket":
                    channel.stream([self.account.event()])
                output = []
                for event in output_events(reply, request, response_id):
                    channel.stream([event])
                    # With a ChatGPT login, the real service does not repeat the items in its last
                    # event.
                    if event["type"] == "response.output_item.done" and not self.account:
                        output.append(event["item"])
                usage = reply.usage or (None if reply.cut or reply.ending else self.usage)
                ending = last_event(reply, usage, {"id": response_id, "output": output})
        finally:
            # The counters are updated before the last event is sent, so that they are correct by
            # the time that cowo has the answer.
            with self._changed:
                self.in_flight -= 1
                self.billed += usage or Usage()
                self._changed.notify_all()
        if isinstance(reply, Fault):
            channel.fail(reply)
        elif ending:
            channel.stream([ending])

    def _decide(self, request: Request) -> Reply | Fault:
        schema = request.schema
        if schema is not None and (violation := strict_violation(schema)):
            error = {"code": "invalid_json_schema"}
            return Fault(400, f"Invalid schema for response_format: {violation}", error)
        try:
            reply = self.reply(request) if self.reply else None
        # `pytest.fail()` raises a BaseException that is not an Exception.
        except BaseException as failure:
            self.errors.append(failure)
            return Fault(400, f"the reply function raised {failure!r}")
        if reply is None:
            return Reply("A scripted answer." if schema is None else json.dumps(invent(schema)))
        if isinstance(reply, Reply | Fault):
            return reply
        return Reply(calls=[reply]) if isinstance(reply, Call) else Reply(reply)


@contextlib.contextmanager
def scripted_model(
    reply: ReplyFunction | None = None,
    *,
    model: str = "scripted",
    transport: Transport | None = None,
    login: Login | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[ScriptedModel]:
    """Make all of this process's agents talk to a scripted model within the block.

    The agents get their own codex server, limiter, budget and journal, and their commands really
    run. `env` sets variables, such as COWO_BUDGET, for these agents alone. With a `login`, codex
    reaches the model through its built-in provider, and `transport` defaults to "websocket".
    """
    transport = transport or ("websocket" if login else "http")
    one_of(*get_args(Transport))("transport", transport)
    if login is not None:
        one_of(*get_args(Login))("login", login)
    with tempfile.TemporaryDirectory(prefix="cowo-", ignore_cleanup_errors=True) as folder:
        scripted = ScriptedModel(Path(folder), reply, model, transport, login)
        scripted.env.update(env or {})
        with scripted._server as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                with using(Runtime(scripted.env)) as runtime:
                    runtime.throttle.first_backoff = 0.02
                    yield scripted
            finally:
                server.shutdown()
    if scripted.errors:
        raise scripted.errors[0]
