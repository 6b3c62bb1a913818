"""This module reports which files the user's Python code writes, and which commands it starts.

An audit hook hears of both. A resumed run pays again for any answer whose files someone else has
changed, so it must know that these changes are the program's own.
"""

import contextlib
import fcntl
import functools
import os
import shlex
import stat
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from cowo._reuse.shell import Reach, reach_of, script_of

Listener = Callable[[Reach], None]

_WRITING = os.O_WRONLY | os.O_RDWR
_END_OF_A_REPORTS_TITLE = " · cowo</title>".encode()
_listener: ContextVar[Listener | None] = ContextVar("cowo_write_listener", default=None)


@contextlib.contextmanager
def reporting_to(listener: Listener | None) -> Iterator[None]:
    """Tell `listener` of the files that the block writes, and of its commands that may write."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_command(script: str, cwd: str) -> None:
    if (listener := _listener.get()) and not (reach := reach_of(script, cwd)).only_reads:
        listener(reach)


@functools.cache
def start_listening() -> None:
    """Install the audit hook. Python cannot remove one, so call this only when it is needed."""
    sys.addaudithook(_audit)
    # A forked child, such as a pool's worker, would wait for locks that no thread of its own holds.
    os.register_at_fork(after_in_child=lambda: _listener.set(None))


def script_and_logs() -> list[str]:
    """Return the real paths of the workflow's script and of its open logs. This function blocks.

    Only Linux tells the path of an open file. `outputs_among` recognises a log on any system.
    """
    scripts = [path for path in sys.argv[:1] if path.endswith(".py")]
    return [os.path.realpath(path) for path in (*scripts, *map(str, _open_logs()))]


def outputs_among(paths: list[str]) -> list[str]:
    """Return those paths that are cowo's reports or this process's logs. This function blocks."""
    open_logs = set(_open_logs().values()) if paths else set()
    outputs = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if _identity(status) in open_logs or (
                stat.S_ISREG(status.st_mode) and _is_report(path)
            ):
                outputs.append(path)
    return outputs


def _open_logs() -> dict[Path, tuple[int, int]]:
    """Return the device and inode of each file that is printed or appended to, by a link to it."""
    logs = {}
    for link in Path("/dev/fd").glob("*"):
        with contextlib.suppress(OSError):  # Another thread may have closed the file.
            descriptor = int(link.name)
            is_log = descriptor in (1, 2) or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
            if is_log and stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                logs[link] = _identity(status)
            elif descriptor in (1, 2):
                logs |= _logs_behind(link)
    return logs


def _logs_behind(output: Path) -> dict[Path, tuple[int, int]]:
    """Return the files that the rest of a pipeline writes, as `tee` does, on Linux."""
    logs = {}
    pipes = [os.fspath(output.readlink())]
    for pipe in pipes:
        readers = _readers_of(pipe) if pipe.startswith("pipe:") else []
        for link in (link for descriptors in readers for link in descriptors.glob("*")):
            with contextlib.suppress(OSError):  # The reader may have closed the file, or ended.
                # The mode of such a link tells how its file was opened.
                if not link.lstat().st_mode & stat.S_IWUSR:
                    continue
                if stat.S_ISREG((status := link.stat()).st_mode):
                    logs[link] = _identity(status)
                elif link.name == "1" and (next_pipe := os.fspath(link.readlink())) not in pipes:
                    pipes.append(next_pipe)
    return logs


@functools.cache
def _readers_of(pipe: str) -> list[Path]:
    """Return the folder of descriptors of each process whose standard input is this pipe."""
    readers = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # The process may have ended, or be another user's.
            if os.fspath((process / "fd/0").readlink()) == pipe:
                readers.append(process / "fd")
    return readers


def _is_report(path: str) -> bool:
    if not path.endswith(".html"):
        return False
    with Path(path).open("rb") as page:
        return _END_OF_A_REPORTS_TITLE in page.read(2000)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _report_write(*files: Any) -> None:
    paths = frozenset(
        os.path.abspath(os.fsdecode(file))  # noqa: PTH100 (pathlib would keep each "..")
        for file in files
        if not isinstance(file, int)
    )
    if paths and (listener := _listener.get()):
        listener(Reach(paths, paths, searches=False))


def _opened(file: Any, _mode: object, flags: int) -> None:
    if flags & _WRITING and "__pycache__" not in str(file):
        _report_write(file)


def _removed(file: Any, folder_descriptor: int) -> None:
    if folder_descriptor == -1:
        _report_write(file)


def _started(_program: object, arguments: Any, cwd: Any, _env: object) -> None:
    line = script_of(shlex.join(map(os.fsdecode, arguments)))
    report_command(line, os.fsdecode(Path.cwd() / os.fsdecode(cwd or ".")))


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.remove": _removed,
    "os.rename": lambda source, destination, *_: _report_write(source, destination),
    "shutil.rmtree": lambda folder, *_: _report_write(folder),
    "subprocess.Popen": _started,
    "os.system": lambda line: report_command(os.fsdecode(line), str(Path.cwd())),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and _listener.get():
        # An error here would fail the user's own call. Missing a write is safe, since the change
        # then does not count as the run's own.
        with contextlib.suppress(OSError, TypeError, ValueError):
            _HANDLERS[event](*arguments)
