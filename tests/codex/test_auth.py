import json

import pytest

import cowo
from cowo import agent, dag, task
from cowo.testing import scripted_model
from tests.support import cowo_command


def use_builtin_provider(model):
    config = f'openai_base_url = "{model.url}"\n[analytics]\nenabled = false\n'
    (model.codex_home / "config.toml").write_text(config)


def sign_in(model):
    assert cowo_command("login", "--with-api-key", model=model, input="sk-login").returncode == 0


@pytest.mark.codex
def test_a_key_in_the_environment_works_and_is_never_written():
    with scripted_model(env={"OPENAI_API_KEY": "sk-made-up"}) as model:
        use_builtin_provider(model)
        dag(task("q")).run()
        assert model.requests[0].headers["authorization"] == "Bearer sk-made-up"
        files = [path for path in model.codex_home.parent.rglob("*") if path.is_file()]
        assert files and not [path for path in files if b"sk-made-up" in path.read_bytes()]


@pytest.mark.codex
def test_a_login_wins_and_is_left_alone():
    with scripted_model(env={"OPENAI_API_KEY": "sk-made-up"}) as model:
        use_builtin_provider(model)
        sign_in(model)
        before = (model.codex_home / "auth.json").read_text()
        dag(task("q")).run()
        assert model.requests[0].headers["authorization"] == "Bearer sk-login"
        assert (model.codex_home / "auth.json").read_text() == before
        assert json.loads(before)["OPENAI_API_KEY"] == "sk-login"


@pytest.mark.codex
def test_a_custom_provider_does_not_get_the_key():
    with scripted_model(env={"OPENAI_API_KEY": "sk-made-up"}) as model:
        dag(task("q")).run()
    assert "authorization" not in model.requests[0].headers


async def test_no_credential_says_what_to_do_and_signing_in_mends_it(model):
    use_builtin_provider(model)
    with pytest.raises(cowo.AuthError, match=r"cowo login.*OPENAI_API_KEY"):
        await agent("q")
    assert not model.requests
    sign_in(model)
    assert await agent("q") == "re: q"


@pytest.mark.parametrize(
    ("binary", "complaint"), [("no-such-codex", "COWO_CODEX_BIN"), ("false", "exit code 1")]
)
def test_a_binary_that_does_not_work(binary, complaint):
    with (
        scripted_model(env={"COWO_CODEX_BIN": binary}),
        pytest.raises(cowo.CodexUnavailable, match=complaint),
    ):
        dag([task("q") for _ in range(500)]).run()
