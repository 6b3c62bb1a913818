"""A made-up ChatGPT account for tests: its login, its TLS certificate and its HTTP endpoints.

A ChatGPT plan limits usage within a period of time, which is called its *window*.
"""

import base64
import datetime
import json
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path

from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo.testing._replies import Fault

_ID = "made-up-account"
_PLAN = "pro"
_WINDOW_MINUTES = 300


@dataclass(slots=True)
class ScriptedAccount:
    used_percent: int = 0
    """The percentage of the window's allowance that is used. Every response reports it."""
    resets_at: float = field(default_factory=lambda: time.time() + _WINDOW_MINUTES * 60)
    refresh_fault: Fault | None = None
    """An error to return when codex renews its token, which codex does after a 401."""

    def page(self, path: str, origin: str) -> Json | Fault | None:
        if path == "/oauth/token":
            return self.refresh_fault or _tokens()
        if path.endswith("/accounts/check"):
            route = {
                "workspace_backend_origin": origin,
                "account_routing_override": "NO_CONSTRAINT",
            }
            return {"accounts": [{"id": _ID, **route}]}
        if path.endswith("/usage"):
            window = {
                "used_percent": self.used_percent,
                "limit_window_seconds": _WINDOW_MINUTES * 60,
                "reset_after_seconds": int(self.resets_at - time.time()),
                "reset_at": int(self.resets_at),
            }
            is_full = self.used_percent >= 100
            limit = {"allowed": not is_full, "limit_reached": is_full, "primary_window": window}
            return {"plan_type": _PLAN, "rate_limit": limit}
        return None

    def headers(self) -> dict[str, str]:
        """Return the window's usage as the headers of an HTTP response."""
        return {
            f"x-codex-primary-{name.replace('_', '-')}": str(value)
            for name, value in self._window().items()
        }

    def event(self) -> Json:
        """Return the window's usage as a WebSocket event."""
        return {"type": "codex.rate_limits", "rate_limits": {"primary": self._window()}}

    def _window(self) -> Json:
        return {
            "used_percent": self.used_percent,
            "window_minutes": _WINDOW_MINUTES,
            "reset_at": int(self.resets_at),
        }


def sign_in(codex_home: Path) -> None:
    login = {
        "auth_mode": "chatgpt",
        "tokens": {**_tokens(), "account_id": _ID},
        "last_refresh": datetime.datetime.now(datetime.UTC).isoformat(),
    }
    (codex_home / "auth.json").write_text(json.dumps(login))


def tls_context(authority_file: Path) -> ssl.SSLContext:
    """Return a server's TLS context, and write its authority's certificate to `authority_file`.

    Codex sends a login only over TLS, and must be told to trust that file.
    """
    try:
        import trustme
    except ImportError:
        raise InvalidArgument(
            "login='chatgpt' needs an extra: in cowo's folder, pip install '.[testing]'"
        ) from None

    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(authority_file)
    return context


def _tokens() -> Json:
    account = {"chatgpt_plan_type": _PLAN, "chatgpt_account_id": _ID, "chatgpt_user_id": "made-up"}
    claims = {"exp": int(time.time()) + 86_400, "https://api.openai.com/auth": account}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return {"id_token": token, "access_token": token, "refresh_token": "made-up-refresh-token"}
