"""Running trials in fresh processes against one scripted model, and printing their figures."""

import collections
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.model import obey
from benchmarks.trials import Figures, Setup
from cowo._backend import Streams, ThreadSpec
from cowo._codex.app_server import server
from cowo._codex.config.binary import find_binary
from cowo._codex.config.settings import UNATTENDED, as_arguments
from cowo._codex.sandbox import permissions
from cowo.testing import ScriptedModel, scripted_model

ROOT = Path(__file__).parent.parent
SETUP = Setup(
    binary=find_binary(os.environ),
    settings=[each.removeprefix("--config=") for each in as_arguments(UNATTENDED)],
    unwanted_notifications=server.unwanted_notifications(Streams()),
)
# Few machines set the first two, which change codex's TLS library. The last would hide the cache.
_UNSET = {"SSL_CERT_FILE", "SSL_CERT_DIR", "CODEX_CA_CERTIFICATE", "PYTHONDONTWRITEBYTECODE"}
_SAMPLE_SECONDS = 0.5


class Bench:
    def __init__(self, model: ScriptedModel, folder: Path, *, quick: bool) -> None:
        self.model = model
        self.folder = folder
        self.quick = quick
        inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
        self.env = {**inherited, **model.env, "PYTHONPATH": str(ROOT), "LANGSMITH_TRACING": "false"}
        self.env["SHLVL"] = "1"  # As cowo sets it, or a peer's commands might each run ~/.bashrc.

    def permission_profile(self) -> Figures:
        """That of cowo's default agents, which hides credentials and journals."""
        spec = ThreadSpec(str(self.folder), "workspace-write")
        return permissions.profile(spec, {}, self.env, SETUP["binary"])

    def use_model(self, name: str) -> None:
        """Make it the default model of every client."""
        config = self.model.codex_home / "config.toml"
        config.write_text(re.sub("^model = .*", f'model = "{name}"', config.read_text()))

    def scaled(self, count: int) -> int:
        return max(2, count // 100) if self.quick else count

    def trial(
        self, name: str, *, env: Mapping[str, str] = {}, memory: bool = False, **arguments: Any
    ) -> Figures:
        """With `memory`, which slows the trial, add the peak of its whole process tree."""
        self.model.peak = 0
        command = [sys.executable, "-m", "benchmarks.trials", name, json.dumps(arguments)]
        with psutil.Popen(
            command, cwd=self.folder, env={**self.env, **env}, stdout=subprocess.PIPE
        ) as process:
            peak = _peak_memory(process) if memory else None
            output, _ = process.communicate()
        if process.returncode:
            raise RuntimeError(f"the trial {name} failed") from next(iter(self.model.errors), None)
        figures = json.loads(output.splitlines()[-1])  # Temporal prints a banner first.
        return {**figures, "memory": peak, "in_flight": self.model.peak}

    def interleave(
        self, trials: Mapping[Any, Callable[[], Figures]], repeats: int
    ) -> dict[Any, "Samples"]:
        """The trials take turns, so that noise falls on all alike."""
        samples = {name: Samples() for name in trials}
        for _ in range(1 if self.quick else repeats):
            for name, trial in trials.items():
                samples[name].append(trial())
        return samples


class Samples(list[Figures]):
    def median(self, figure: str = "seconds") -> float:
        return statistics.median(sample[figure] for sample in self)

    def spread(self, figure: str = "seconds", times: float = 1, digits: int = 2) -> str:
        """The median and, of several, the range."""
        values = [sample[figure] for sample in self]
        middle, low, high = (
            f"{pick(values) * times:,.{digits}f}" for pick in (statistics.median, min, max)
        )
        return f"{middle} ({low} to {high})" if len(self) > 1 else middle


@contextlib.contextmanager
def bench(*, quick: bool) -> Iterator[Bench]:
    # A user's homes and project are not in /tmp, where the sandbox has extra work to guard them.
    tempfile.tempdir = "/var/tmp"
    with scripted_model(obey, login="key") as model, tempfile.TemporaryDirectory() as folder:
        # Ten thousand would take a gigabyte.
        model.requests = model.warmups = collections.deque(maxlen=0)
        # As after `codex login --with-api-key`, since the peers do not read the variable.
        login = {"auth_mode": "apikey", "OPENAI_API_KEY": model.env["OPENAI_API_KEY"]}
        (model.codex_home / "auth.json").write_text(json.dumps(login))
        bench = Bench(model, Path(folder), quick=quick)
        # Codex fills its home on first use, and Python its bytecode cache.
        bench.trial("cowo_agents.batch", agents=1, at_once=1, orders={})
        yield bench


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def _peak_memory(process: psutil.Popen) -> int:
    """Proportional set size, which counts a page that several processes share only once."""
    peak = 0
    while process.poll() is None:
        total = 0
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):  # It has just ended.
                total += member.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(_SAMPLE_SECONDS)
    return peak
