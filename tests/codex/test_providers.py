import base64
import json
import sys
import time

import pytest

import cowo
from cowo import Provider, agent, dag, task
from cowo._codex.config.providers import declare
from cowo.testing import Fault, scripted_model, shell
from cowo.testing._http import Exchange
from tests.support import add_config, cowo_command, using_tool

ACCOUNT = "made-up-account"
REFRESH_TOKEN = "made-up-refresh-token"
CODEX_URL_VARIABLES = (
    *("CODEX_AGENT_IDENTITY_AUTHAPI_BASE_URL", "CODEX_AGENT_IDENTITY_JWKS_BASE_URL"),
    *("CODEX_APP_SERVER_CHATGPT_BASE_URL", "CODEX_APP_SERVER_LOGIN_ISSUER"),
    *("CODEX_AUTHAPI_BASE_URL", "CODEX_CLOUD_TASKS_BASE_URL", "CODEX_OSS_BASE_URL"),
)


def made_up_token():
    login = {"chatgpt_plan_type": "plus", "chatgpt_account_id": ACCOUNT}
    claims = {"exp": int(time.time()) + 86_400, "https://api.openai.com/auth": login}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


TOKEN = made_up_token()


@pytest.fixture
def heard(monkeypatch):
    """A function from a scripted model to the head of each request it got, of any method."""
    heads, parse = [], Exchange.parse_request

    def record(exchange):
        parsed = parse(exchange)
        heads.append((exchange.server, f"{exchange.requestline}\n{exchange.headers}"))
        return parsed

    monkeypatch.setattr(Exchange, "parse_request", record)
    return lambda model: [head for server, head in heads if server is model._server]


@pytest.fixture
def chatgpt(monkeypatch):
    """A stand-in for all of OpenAI's addresses, which knows the made-up login."""

    class Accounts(Exchange):
        def do_GET(self):
            if not self.path.endswith("/accounts/check"):
                return super().do_GET()
            account = {
                "id": ACCOUNT,
                "workspace_backend_origin": f"https://127.0.0.1:{self.server.server_port}",
                "account_routing_override": "NO_CONSTRAINT",
            }
            return self.answer({"accounts": [account]})

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer({"access_token": TOKEN, "refresh_token": REFRESH_TOKEN})

        def answer(self, body):
            self._begin(200, {"Content-Type": "application/json"})
            self.wfile.write(json.dumps(body).encode())

    with scripted_model() as stand_in:
        stand_in._server.RequestHandlerClass = Accounts
        for name in CODEX_URL_VARIABLES:
            monkeypatch.setenv(name, stand_in.url)
        for action in "REFRESH", "REVOKE":
            monkeypatch.setenv(f"CODEX_{action}_TOKEN_URL_OVERRIDE", f"{stand_in.url}/token")
        yield stand_in


def use_builtin_provider(model, url):
    config = f'openai_base_url = "{url}"\nchatgpt_base_url = "{url}"\n[analytics]\nenabled = false'
    (model.codex_home / "config.toml").write_text(config)


def sign_in_with_chatgpt(model, url):
    use_builtin_provider(model, url)
    tokens = {"id_token": TOKEN, "access_token": TOKEN, "refresh_token": REFRESH_TOKEN}
    login = {
        "auth_mode": "chatgpt",
        "tokens": {**tokens, "account_id": ACCOUNT},
        "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    (model.codex_home / "auth.json").write_text(json.dumps(login))


def name_provider(model, name, url, more=""):
    add_config(model, f'[model_providers.{name}]\nname = "{name}"\nbase_url = "{url}"\n{more}')


def keys_sent(model):
    return [request.headers.get("authorization") for request in model.requests]


@pytest.mark.parametrize("key", ["", "sk-made-up"])
@pytest.mark.codex
async def test_a_chatgpt_login_reaches_no_other_url(chatgpt, heard, key):
    with scripted_model() as other:
        env = {"OPENAI_BASE_URL": other.url, "OPENAI_API_KEY": key}
        with scripted_model(env=env) as home:
            sign_in_with_chatgpt(home, chatgpt.url)
            name_provider(home, "named", other.url)
            name_provider(home, "cowo", chatgpt.url, "requires_openai_auth = true")
            await agent("by OPENAI_BASE_URL")
            await agent("by OPENAI_BASE_URL", provider="openai")
            await agent("by URL", provider=other.url)
            await agent("by name", provider="named")
            async with cowo.session() as chat:
                await chat.send("before a fork")
                await agent("in a fork", context=chat)

            # A refusal makes codex renew its login and try again.
            refusals = [Fault(401)]
            other.reply = lambda request: refusals.pop() if refusals else None
            await agent("refused once", provider=other.url)

    sent = f"Bearer {key}" if key else None
    assert keys_sent(other) == [sent, sent, None, None, sent, sent, None, None]
    everything = str([heard(other), [request.body for request in other.requests]])
    assert "GET /v1/models" in everything
    assert not [secret for secret in (TOKEN, REFRESH_TOKEN, ACCOUNT) if secret in everything]
    assert TOKEN in str(heard(chatgpt))  # The login was in use all along.


@pytest.mark.codex
def test_one_graph_mixes_providers_and_resumes_by_provider(heard):
    keys = {"OPENAI_API_KEY": "sk-openai", "LEFT": "left-key", "RIGHT": "right-key"}
    with (
        scripted_model(lambda request: "from openai") as openai,
        scripted_model(lambda request: "from left") as left,
        scripted_model(lambda request: "from right") as right,
        scripted_model(lambda request: request.prompt, env=keys) as usual,
    ):
        add_config(usual, f'openai_base_url = "{openai.url}"')
        name_provider(usual, "left", left.url, 'env_key = "LEFT"')

        def run(provider):
            askers = [
                task("q", provider="openai"),
                task("q", provider="left", model="lefty"),
                task("q", provider=provider),
            ]
            return dag(askers >> task("sum up")).run(run_id="mixed")

        answer = run(Provider(f"{right.url}?api-version=1%2B2", "RIGHT"))
        assert all(f"from {name}" in answer for name in ("openai", "left", "right"))
        assert "POST /v1/responses?api-version=1%2B2 " in heard(right)[-1]
        assert left.requests[0].model == "lefty"

        assert run(f"{right.url}?api-version=1%2B2#RIGHT") == answer
        assert len(right.requests) == 1
        run(right.url)

    assert keys_sent(openai) == ["Bearer sk-openai"]
    assert keys_sent(left) == ["Bearer left-key"]
    assert keys_sent(right) == ["Bearer right-key", None]
    assert keys_sent(usual) == [None]


@pytest.mark.codex
async def test_openais_key_goes_to_no_provider_that_did_not_name_it(heard):
    with scripted_model() as other, scripted_model(env={"OPENAI_API_KEY": "sk-openai"}) as openai:
        use_builtin_provider(openai, openai.url)
        with cowo.defaults(provider=other.url):
            await agent("elsewhere")
        await agent("here")
    assert other.prompts == ["elsewhere"] and "sk-openai" not in str(heard(other))
    assert keys_sent(openai) == ["Bearer sk-openai"]


@pytest.mark.codex
async def test_a_login_wins_over_the_key_where_openai_is_not_the_default():
    with scripted_model(env={"OPENAI_API_KEY": "sk-variable"}) as model:
        add_config(model, f'openai_base_url = "{model.url}"')
        cowo_command("login", "--with-api-key", model=model, input="sk-login")
        await agent("q", provider="openai")
    assert keys_sent(model) == ["Bearer sk-login"]


@pytest.mark.codex
async def test_key_variables_with_innocent_names_are_hidden_from_commands():
    names = "BY_URL", "BY_NAME", "BY_HEADER", "BY_CONFIG", "BYSTANDER"
    env = {name: f"value-of-{name}" for name in names}
    with scripted_model(using_tool(shell("env | grep value-of")), env=env) as model:
        name_provider(model, "named", model.url, 'env_key = "BY_NAME"')
        name_provider(model, "header", model.url, 'env_http_headers = { "api.key" = "BY_HEADER" }')
        inline = {"name": "inline", "base_url": model.url, "env_key": "BY_CONFIG"}
        with cowo.defaults(config={"model_providers.inline": inline}):
            for provider in Provider(model.url, "BY_URL"), "named", "inline", None:
                seen = await agent("look", provider=provider)
                assert seen.split() == ["got:", "BYSTANDER=value-of-BYSTANDER"]
            assert "value-of-BY_URL" in await agent("granted", env={"BY_URL": env["BY_URL"]})


@pytest.mark.parametrize(
    ("provider", "complaint"),
    [
        ("ftp://127.0.0.1/v1", "not an http or https URL"),
        ("http:///v1", "not an http or https URL"),
        ("http://127.0.0.1:port/v1", "not an http or https URL"),
        ("http://me:sk-secret@127.0.0.1/v1", "not in the URL"),
        ("http://127.0.0.1/v1?api-version=1&api-key=sk-secret", "not in the URL"),
        ("http://127.0.0.1/v1?x-auth=sk-secret", "not in the URL"),
        ("ftp://127.0.0.1/v1?%73ig=sk-secret", "not in the URL"),
        ("http://127.0.0.1/v1#sk-secret", "not the key"),
        (Provider("http://127.0.0.1/v1", "sk-secret"), "not the key"),
    ],
)
def test_a_provider_that_cannot_work_is_refused(provider, complaint):
    with pytest.raises(cowo.InvalidArgument, match=complaint) as refusal:
        declare("provider", provider)
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.codex
async def test_what_is_missing_is_named_before_any_request():
    env = {"OPENAI_BASE_URL": "127.0.0.1/v1", "PASTED": "key\r"}
    with scripted_model(env=env) as model:
        name_provider(model, "keyless", model.url, 'env_key = "UNSET_TOO"')
        for provider, kind, complaint in [
            ("openai", cowo.InvalidArgument, "OPENAI_BASE_URL: .* is not an http"),
            (f"{model.url}#UNSET", cowo.AuthError, "UNSET, the key for .* is not set"),
            (f"{model.url}#PASTED", cowo.AuthError, "PASTED, the key for .* line break"),
            ("keyless", cowo.AuthError, "UNSET_TOO"),
        ]:
            with pytest.raises(kind, match=complaint):
                await agent("q", provider=provider)
    assert not model.requests


@pytest.mark.codex
async def test_a_key_is_hidden_before_its_provider_is_first_used():
    with scripted_model(using_tool(shell("echo [$LATER]")), env={"LATER": "a key"}) as model:
        graph = dag(task("look", label="first") >> task("q", provider=f"{model.url}#LATER"))
        await graph.arun()
    assert graph.results["first"].strip() == "got: []"


async def test_a_chatgpt_login_that_cannot_be_confirmed_stops_no_other_provider(chatgpt, model):
    chatgpt._server.RequestHandlerClass = Exchange  # It knows no account.
    sign_in_with_chatgpt(model, chatgpt.url)
    assert await agent("q", provider=model.url) == "re: q"
    assert keys_sent(model) == [None]


async def test_without_the_extra_the_error_names_it(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    with pytest.raises(cowo.InvalidArgument, match=r"\[providers\]"):
        await agent("q", provider="anthropic", model="m")


async def test_a_name_in_codexs_config_wins_over_litellms(model):
    name_provider(model, "anthropic", model.url)
    assert await agent("q", provider="anthropic") == "re: q"
