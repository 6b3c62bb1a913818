"""Translating codex's errors into cowo's exceptions. No other module interprets error codes."""

import datetime
import json
import re
import time
from collections.abc import Sequence

from cowo import _errors as errors
from cowo._backend import Json
from cowo._codex.protocol.responses import Response
from cowo._gateway.route import PROMPT_CUT, SPENDING_LIMIT, UNREACHABLE_STATUS

HOW_TO_SIGN_IN = "run `cowo login`, or set OPENAI_API_KEY"

_OVERLOADED = -32001
_BY_CODE: dict[str, type[errors.CowoError]] = {
    "contextWindowExceeded": errors.ContextTooLong,
    "modelNotFound": errors.UnknownModel,
    "unauthorized": errors.AuthError,
    "rateLimitExceeded": errors.RateLimited,
    "usageLimitExceeded": errors.UsageLimitReached,
    "apiKeySpendLimitExceeded": errors.UsageLimitReached,
    "projectSpendLimitExceeded": errors.UsageLimitReached,
    "organizationSpendLimitExceeded": errors.UsageLimitReached,
    "serverOverloaded": errors.ProviderError,
    "internalServerError": errors.ProviderError,
    "flexUnavailable": errors.RateLimited,
    "policyCapacityUnavailable": errors.ProviderError,
    "responseStreamDisconnected": errors.ProviderError,
    "responseTooManyFailedAttempts": errors.ProviderError,
    "httpConnectionFailed": errors.ProviderUnreachable,
    "responseStreamConnectionFailed": errors.ProviderUnreachable,
}
# Codex gives these errors the code "other", so they are told apart by how their message starts. The
# first pattern that matches wins.
_BY_MESSAGE: dict[str, type[errors.CowoError]] = {
    "stream disconnected|request timed out|Incomplete response": errors.ProviderError,
    r"Failed to refresh token: 4(?!08|29)\d\d|workspace routing .*unauthorized": errors.AuthError,
    "Failed to refresh token|error sending request|workspace routing": errors.ProviderError,
    "Missing environment variable": errors.AuthError,
    f".*(billing_hard_limit_reached|{SPENDING_LIMIT})": errors.UsageLimitReached,
}
# These are the provider's codes for permanent errors that codex mistakes for temporary ones.
_FINAL: dict[str, type[errors.CowoError]] = {
    "usage_limit_reached|billing_not_active|billing_hard_limit_reached": errors.UsageLimitReached,
    SPENDING_LIMIT: errors.UsageLimitReached,
    "access_terminated|account_deactivated": errors.AuthError,
    "model_not_found": errors.UnknownModel,
    r"(\w+_)?image(_\w+)?|data_residency_mismatch": errors.RequestRejected,
}
_TRANSIENT_STATUSES = 408, 409
# Codex mistakes some of these errors for a dropped stream, and would retry them.
_UNUSABLE = re.compile(
    "(Incomplete response returned, reason: (content_filter|max_output_tokens)"
    "|failed to parse ResponseCompleted).*"
)
_ENCRYPTED = re.compile(
    "invalid_encrypted_content|encrypted content .*could not be (verified|decrypted)"
    "|was provided without its required|Invalid `signature` in `thinking`|[Tt]hought.signature"
)
_ABOUT_THE_GATEWAY = re.compile(
    rf"unexpected status {UNREACHABLE_STATUS} [^:]*: |, url: http://127\.0\.0\.1:\d+/cowo-[^\s,]*"
)
_PROMPT_CUT = re.compile(f"{PROMPT_CUT}.*")
_OVER_THE_RATE_LIMIT = re.compile(r"Limit:? (\d+), (?:Used:? \d+, )?Requested:? (\d+)")
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3}) (\d+)\w\w, (\d{4}) )?(\d+):(\d\d) ([AP])M")
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
_ADVICE: dict[type[errors.CowoError], str] = {
    errors.AuthError: f"check the provider's key (for OpenAI, {HOW_TO_SIGN_IN})",
    errors.ProviderUnreachable: "check the network and the provider's base URL",
}


def from_turn(error: Json, resets_at: float | None = None) -> errors.CowoError:
    """Return the exception for a turn's error. `resets_at` is when the usage limit resets."""
    if rejection := unusable_response(error):
        return rejection
    message = error.get("message") or "the turn failed"
    kind = _kind(error, message)
    explanation = error.get("misalignment") or {}
    message = _own_words(_ABOUT_THE_GATEWAY.sub("", message))
    if details := error.get("additionalDetails") or explanation.get("detailedExplanation"):
        message = f"{message} ({details})"
    failure = _error(kind, message, resets_at)
    if isinstance(failure, errors.RequestRejected):
        failure.forbidden = status_of(error) == 403
    return failure


def unusable_response(error: Json) -> errors.CowoError | None:
    """Return an exception if the response was paid for but useless, and a retry would be too."""
    if found := _PROMPT_CUT.search(cause_of(error)):
        return errors.ContextTooLong(f"{found[0]}; give the server a longer context")
    found = _UNUSABLE.search(cause_of(error))
    return errors.RequestRejected(found[0]) if found else None


def is_cut_by_output_limit(error: Json) -> bool:
    return "Incomplete response returned, reason: max_output_tokens" in cause_of(error)


def from_provider(candidates: Sequence[Json]) -> errors.CowoError | None:
    """Return an exception to stop with, if retrying cannot help, or else None.

    `candidates` are the provider's errors of which one caused the failure. They must all be
    permanent and of the same kind, since it is not known which one it was.
    """
    failures = [_if_final(error) for error in candidates]
    return failures[-1] if len(set(map(type, failures))) == 1 else None


def from_response(response: Response) -> errors.CowoError | None:
    """Return an exception if a response that codex took as complete was refused, cut or failed."""
    if response.refusal:
        return errors.NoAnswer(f"the model refused: {response.refusal}")
    reason = f": {response.reason}" if response.reason else ""
    if response.status == "incomplete":
        return errors.RequestRejected(f"the response is incomplete{reason}")
    if response.status not in ("completed", ""):
        return errors.ProviderError(f"the response's status is {response.status}{reason}")
    return None


def refuses_encrypted_history(error: Json) -> bool:
    """Return True if the provider rejected the encrypted reasoning or summaries in the history.

    Such items are bound to one account or, with Claude, to the text before them.
    """
    return bool(_ENCRYPTED.search(cause_of(error)))


def cause_of(error: Json) -> str:
    return str(error.get("additionalDetails") or error.get("message") or "")


def status_of(error: Json) -> int | None:
    info = error.get("codexErrorInfo")
    details = next(iter(info.values())) if isinstance(info, dict) else None
    return details.get("httpStatusCode") if isinstance(details, dict) else None


def from_rpc(method: str, error: Json) -> errors.CowoError:
    kind = errors.ProviderError if is_overload(error) else errors.RequestRejected
    return kind(f"codex refused {method}: {error.get('message')}")


def is_overload(error: Json) -> bool:
    return error.get("code") == _OVERLOADED


def reset_time(rate_limits: Json) -> float | None:
    """Return the time at which all of the account's used-up rate-limit windows have reset."""
    windows = [rate_limits.get(name) or {} for name in ("primary", "secondary")]
    full = [window for window in windows if window.get("usedPercent", 0) >= 100]
    return max((window["resetsAt"] for window in full if window.get("resetsAt")), default=None)


def _kind(error: Json, message: str) -> type[errors.CowoError]:
    if status := status_of(error):
        is_transient = status >= 500 or status in _TRANSIENT_STATUSES
        known = {401: errors.AuthError, 402: errors.UsageLimitReached, 429: errors.RateLimited}
        known[UNREACHABLE_STATUS] = errors.ProviderUnreachable
        return known.get(status, errors.ProviderError if is_transient else errors.RequestRejected)
    info = error.get("codexErrorInfo")
    if (code := next(iter(info)) if isinstance(info, dict) else info) in _BY_CODE:
        return _BY_CODE[code]
    kinds = (kind for pattern, kind in _BY_MESSAGE.items() if re.match(pattern, message, re.DOTALL))
    return next(kinds, errors.RequestRejected)


def _if_final(error: Json) -> errors.CowoError | None:
    message = str(error.get("message"))
    code = str(error.get("code") or error.get("type"))
    if (sizes := _OVER_THE_RATE_LIMIT.search(message)) and int(sizes[2]) > int(sizes[1]):
        advice = "send less at once, use another model, or have the account's limit raised"
        return errors.RequestRejected(f"{message.rstrip('.')}; {advice}")
    kind = next((kind for pattern, kind in _FINAL.items() if re.fullmatch(pattern, code)), None)
    return _error(kind, message, error.get("resets_at")) if kind else None


def _error(kind: type[errors.CowoError], message: str, resets_at: float | None) -> errors.CowoError:
    failure = kind(f"{message.rstrip('.')}; {_ADVICE[kind]}" if kind in _ADVICE else message)
    if isinstance(failure, errors.UsageLimitReached):
        failure.resets_at = resets_at
        # The time in the message belongs to this very error, but has no seconds. So `resets_at` is
        # used only if it falls within that minute.
        if minute := _reset_minute(message):
            failure.resets_at = resets_at if 0 <= (resets_at or 0) - minute < 60 else minute + 59
        elif resets_at:
            when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(resets_at))
            failure.message = f"{message.rstrip('.')}; the limit resets at {when}"
    return failure


def _reset_minute(message: str) -> float | None:
    """Parse the reset time in a message. Codex gives local time, with no date if it is today."""
    if not (found := _RESET.search(message)):
        return None
    month, day, year, hour, minute, half = found.groups()
    date = datetime.date.today()
    if month in _MONTHS:
        date = datetime.date(int(year), _MONTHS.index(month) + 1, int(day))
    clock = datetime.time(int(hour) % 12 + 12 * (half == "P"), int(minute))
    return datetime.datetime.combine(date, clock).timestamp()


def _own_words(message: str) -> str:
    """Return the provider's own message. For a 400, codex reports the whole JSON body."""
    try:
        error = json.loads(message)["error"]
        return f"{error['message']} ({error['code']})" if error.get("code") else error["message"]
    except (ValueError, LookupError, TypeError, AttributeError):
        return message
