"""A full disk gets a plain message."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import cowo

needs_a_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


@needs_a_full_device
@pytest.mark.slow
@pytest.mark.parametrize("write", ["open('/dev/full', 'wb', 0).write(b'x')", "print('x' * 10**5)"])
def test_a_command_says_that_the_disk_is_full(write):
    Path("flow.py").write_text(write)
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "cowo", "run", "flow.py"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "cowo: cannot write: the disk is full" in done.stderr
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr


@pytest.mark.codex
async def test_codex_that_cannot_write_is_not_quoted_at_length(monkeypatch, tmp_path):
    said = "Error: No space left on device (os error 28)\\nStack backtrace:\\n 0: <unknown>"
    (codex := tmp_path / "codex").write_text(f"#!/bin/sh\nprintf '{said}' >&2; exit 1")
    codex.chmod(0o700)
    monkeypatch.setenv("COWO_CODEX_BIN", os.fspath(codex))
    with pytest.raises(cowo.CodexUnavailable, match="a full disk; make room") as raised:
        await cowo.agent("go")
    assert "backtrace" not in str(raised.value)
