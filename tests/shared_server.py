"""One codex server for each pytest process, which its tests use in turn.

A server is tied to the homes that it started with, so these tests share those too. The homes are
emptied after each test, and codex reads the next scripted model's config anew.
"""

import shutil
from pathlib import Path

from cowo._backend import Streams
from cowo._runtime.engine import Engine
from cowo._runtime.routing import RoutingBackend
from cowo._runtime.runtime import current_runtime

FILES_IN_USE = {"blanks", "catalogues", "installation_id", "servers", "skills", "tmp"}
"""The files in its homes that a server makes as it starts, and may need until it ends."""


class LastingEngine(Engine):
    """An engine that stays up when a runtime closes it, and only frees its conversations."""

    def close(self):
        async def release_all(backend):
            for threads in backend.pool.running:
                for conversation in list(threads.by_conversation):
                    await backend.release(conversation)

        self.submit(release_all).result()


class SharedServer:
    def __init__(self, homes):
        self.homes = homes
        self.model_folder = homes / "model"
        self._engine = None
        self._started_with = None

    def engine(self, own_backend):
        """Stands in for `Engine`. The server is replaced if a test has changed a variable."""
        runtime = current_runtime()
        if Path(runtime.env["CODEX_HOME"]).parent != self.model_folder:
            return Engine(own_backend)
        # These two variables differ between tests, and the server does not read them.
        env = {**runtime.env, "PYTEST_CURRENT_TEST": "", "COWO_SANDBOX": ""}
        streams = Streams(runtime.events.wants_text, runtime.has_short_idle_timeout)
        if (env, streams) != self._started_with:
            self.stop()
            self._engine = LastingEngine(RoutingBackend(env, lambda: streams))
            self._started_with = env, streams
        return self._engine

    def empty_homes(self):
        for path in self.homes.iterdir():
            if path != self.model_folder:
                shutil.rmtree(path)
        for path in self.model_folder.glob("*/*"):
            if path.name not in FILES_IN_USE:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def stop(self):
        if self._engine:
            Engine.close(self._engine)
