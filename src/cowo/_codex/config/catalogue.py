"""A copy of codex's catalogue of models, with the models' extra tools removed.

The copy is for lean threads (`lean=True`), which go without codex's own instructions and tools. A
model's entry in the catalogue adds 10 kB of tools to every request, and no setting removes them.
"""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

import anyio

from cowo._backend import Json
from cowo._concurrency.shortages import patiently
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import CodexUnavailable
from cowo._folders import cowo_home, write_whole
from cowo._text import digest

_WITHOUT_TOOLS: Json = {
    "tool_mode": "direct",
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "supports_search_tool": False,
    # Lean threads do not use the two fields below, and codex reads the whole file for each thread.
    "base_instructions": "",
    "model_messages": None,
}


def is_among(model: str, names: tuple[str, ...]) -> bool:
    """Return True if `model` is one of `names`, ignoring a provider prefix or a suffix.

    Codex matches names in this way: to it, "openai/gpt-6-sol-2026-01-01" is "gpt-6-sol".
    """
    return model in names or model.rpartition("/")[2].startswith(names)


class LeanCatalogue:
    def __init__(self, binary: str, env: Mapping[str, str]) -> None:
        self._binary = binary
        self._env = env
        self._copies: dict[str | None, tuple[Path, tuple[str, ...]]] = {}
        self._lock = anyio.Lock(fast_acquire=True)

    async def path_for(self, model: str, users_own: str | None) -> str | None:
        """Return the path of the copy, or None if the catalogue does not list `model`.

        Codex may know such a model from a newer catalogue. `users_own` is the path of a catalogue
        that the user has configured, which is copied in place of the bundled one.
        """
        async with self._lock:
            if users_own not in self._copies:
                self._copies[users_own] = await in_thread(self._copy, users_own)
        path, names = self._copies[users_own]
        return str(path) if is_among(model, names) else None

    def _copy(self, users_own: str | None) -> tuple[Path, tuple[str, ...]]:
        try:
            command = [self._binary, "debug", "models", "--bundled"]
            original = (
                Path(users_own).read_bytes()
                if users_own
                else patiently(
                    lambda: subprocess.check_output(
                        command, env=self._env, stderr=subprocess.DEVNULL
                    )
                )
            )
            models = [entry | _WITHOUT_TOOLS for entry in json.loads(original)["models"]]
            # The copy stays out of the temporary folder, where agents could change it.
            path = cowo_home(self._env) / "catalogues" / f"{digest(models)}.json"
            path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            write_whole(path, json.dumps({"models": models}))
        except (OSError, ValueError, KeyError, subprocess.CalledProcessError) as error:
            raise CodexUnavailable(f"cannot copy codex's catalogue of models: {error}") from None
        return path, tuple(entry["slug"] for entry in models)
