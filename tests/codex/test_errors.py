"""OpenAI's errors, as codex's built-in provider passes them on."""

import time

import pytest

import cowo
from cowo import agent, events
from cowo._codex.protocol import faults
from cowo.testing import Fault, scripted_model
from tests.codex.wire import failing
from tests.support import in_turn

TOO_LARGE = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000."
TOO_SOON = (
    "Rate limit reached for m on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."
)


@pytest.fixture(params=["websocket", "http"])
def openai(request):
    with scripted_model(login="key", transport=request.param) as model:
        yield model


@pytest.mark.codex
async def test_what_no_try_can_mend_is_stopped_at_once(openai):
    cases = [
        (failing("rate_limit_exceeded", TOO_LARGE), "Requested 45000; send less"),
        (failing("invalid_image_format", "That is no image."), "That is no image"),
        (failing("invalid_prompt", "Flagged by our policy."), "Flagged by our policy"),
        (Fault(400, "Say less.", {"code": "odd"}), r"'q': Say less. \(odd\)"),
    ]
    if openai.transport == "websocket":  # Over HTTP, codex keeps a 429's body to itself.
        cases.append((Fault(429, TOO_LARGE, {"code": "rate_limit_exceeded"}), "Requested 45000"))
    heard = []
    with events.listen(heard.append):
        for reply, words in cases:
            openai.reply = in_turn(reply)
            openai.requests.clear()
            with pytest.raises(cowo.RequestRejected, match=words):
                await agent("q", lean=True)
            assert len(openai.requests) <= 3  # Codex does not announce its first retry.
    assert not [event for event in heard if getattr(event, "limit", None) == "throttle"]


@pytest.mark.codex
async def test_a_request_whose_refusal_codex_hides_slows_nobody():
    heard = []
    with (
        scripted_model(lambda request: Fault(429, TOO_LARGE)) as model,
        events.listen(heard.append),
    ):
        with pytest.raises(cowo.RateLimited, match="larger than the account's limit"):
            await agent("q", lean=True, retries=2)
        assert len(model.requests) == 3
    assert not [event for event in heard if getattr(event, "limit", None) == "throttle"]


@pytest.mark.codex
async def test_a_request_that_only_came_too_soon_is_tried_again(openai):
    openai.reply = in_turn(Fault(429, TOO_SOON), failing("rate_limit_exceeded", TOO_SOON), "fine")
    assert await agent("q", lean=True) == "fine"


@pytest.mark.codex
async def test_a_usage_limit_gives_its_reset_time(openai):
    soon, later = int(time.time()) + 120, int(time.time()) + 3 * 86_400
    in_body = {"type": "usage_limit_reached", "resets_at": later}
    for reply, resets_at in [
        (Fault.usage_limit(soon), soon),
        (Fault(429, "Used up.", in_body), later),
        (Fault(429, "Used up.", in_body | {"resets_at": soon + 600}), soon + 600),
        (failing("usage_limit_reached", "Used up.", resets_at=later), later),
    ]:
        openai.reply = in_turn(reply)
        with pytest.raises(cowo.UsageLimitReached, match=r"\d:\d\d") as raised:
            await agent("q", lean=True)
        assert 0 <= raised.value.resets_at - resets_at < 60


@pytest.mark.codex
async def test_a_login_is_renewed():
    expired = Fault(401, "The token has expired.", {"code": "token_expired"})
    with scripted_model(in_turn(expired, expired, "fine"), login="chatgpt", transport="http"):
        assert await agent("q", lean=True, retries=0) == "fine"


@pytest.mark.parametrize(("status", "kind"), [(503, cowo.ProviderError), (401, cowo.AuthError)])
@pytest.mark.codex
async def test_a_login_that_cannot_be_renewed(status, kind):
    with scripted_model(in_turn(Fault(401)), login="chatgpt", transport="http") as model:
        model.account.refresh_fault = Fault(status)
        with pytest.raises(kind, match="refresh"):
            await agent("q", lean=True, retries=0)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Failed to refresh token: 429 Too Many Requests", cowo.ProviderError),
        ("Failed to refresh token: 400 Bad Request", cowo.AuthError),
        (
            '{"error": {"message": "m", "code": "billing_hard_limit_reached"}}',
            cowo.UsageLimitReached,
        ),
    ],
)
def test_errors_that_codex_has_no_code_for(message, kind):
    assert type(faults.from_turn({"message": message, "codexErrorInfo": "other"})) is kind
