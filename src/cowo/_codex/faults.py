"""Codex's errors, translated into cowo's. Nothing else reads an error code."""

import re

from cowo import _errors as errors
from cowo._backend import Json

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
    "flexUnavailable": errors.ProviderError,
    "policyCapacityUnavailable": errors.ProviderError,
    "responseStreamDisconnected": errors.ProviderError,
    "responseTooManyFailedAttempts": errors.ProviderError,
    "httpConnectionFailed": errors.ProviderUnreachable,
    "responseStreamConnectionFailed": errors.ProviderUnreachable,
}
# Codex gives these the code "other".
_BY_MESSAGE_PREFIX: dict[str, type[errors.CowoError]] = {
    "stream disconnected": errors.ProviderError,
    "request timed out": errors.ProviderError,
    "Missing environment variable": errors.AuthError,
}
# Codex takes some of these for a cut stream, and tries again.
_UNUSABLE = re.compile(
    "(Incomplete response returned, reason: (content_filter|max_output_tokens)"
    "|failed to parse ResponseCompleted).*"
)
# Only its wording tells a 403 about one request from one about the credential, region or account.
_ABOUT_THE_REQUEST = re.compile(
    r"moderation|guardrail|content.(policy|filter|management)|access (to )?(the |this )?model"
    r"|(input|prompt|content|message) (was|is|has been) (flagged|blocked)",
    re.IGNORECASE,
)
_ABOUT_THE_CALLER = re.compile(
    r"suspended|deactivated|terminated|banned|revoked|region|country", re.IGNORECASE
)
_ADVICE: dict[type[errors.CowoError], str] = {
    errors.AuthError: f"check the provider's key (for OpenAI, {HOW_TO_SIGN_IN})",
    errors.ProviderUnreachable: "check the network and the provider's base URL",
}


def from_turn(error: Json, resets_at: float | None = None) -> errors.CowoError:
    if rejection := unusable_response(error):
        return rejection
    message = error.get("message") or "the turn failed"
    kind = _kind(error.get("codexErrorInfo"), message)
    if details := error.get("additionalDetails"):
        message = f"{message} ({details})"
    failure = kind(f"{message.rstrip('.')}; {_ADVICE[kind]}" if kind in _ADVICE else message)
    if isinstance(failure, errors.UsageLimitReached):
        failure.resets_at = resets_at
    return failure


def unusable_response(error: Json) -> errors.RequestRejected | None:
    """A response that was paid for and is of no use. Another try would end the same way."""
    found = _UNUSABLE.search(error.get("additionalDetails") or error.get("message") or "")
    return errors.RequestRejected(found[0]) if found else None


def from_rpc(method: str, error: Json) -> errors.CowoError:
    kind = errors.ProviderError if is_overload(error) else errors.RequestRejected
    message = f"codex refused {method}: {error.get('message')}"
    if re.search("Model provider `.*` not found", message):
        message += "; give a name from [model_providers] in codex's config.toml, or an http(s) URL"
    return kind(message)


def is_overload(error: Json) -> bool:
    return error.get("code") == _OVERLOADED


def reset_time(rate_limits: Json) -> float | None:
    """When the last of the account's used-up windows opens again."""
    windows = [rate_limits.get(name) or {} for name in ("primary", "secondary")]
    full = [window for window in windows if window.get("usedPercent", 0) >= 100]
    return max((window["resetsAt"] for window in full if window.get("resetsAt")), default=None)


def _kind(info: str | Json | None, message: str) -> type[errors.CowoError]:
    code, details = next(iter(info.items())) if isinstance(info, dict) else (info, None)
    status = details.get("httpStatusCode") if isinstance(details, dict) else None
    if status == 429:
        return errors.RateLimited
    if status == 402:
        return errors.UsageLimitReached
    if status == 401 or (status == 403 and not _forbids_one_request(message)):
        return errors.AuthError
    if status:
        return errors.ProviderError if status >= 500 or status == 408 else errors.RequestRejected
    if code in _BY_CODE:
        return _BY_CODE[code]
    kinds = (kind for prefix, kind in _BY_MESSAGE_PREFIX.items() if message.startswith(prefix))
    return next(kinds, errors.RequestRejected)


def _forbids_one_request(message: str) -> bool:
    reason = message.partition(", url: ")[0]
    return bool(_ABOUT_THE_REQUEST.search(reason)) and not _ABOUT_THE_CALLER.search(reason)
