import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
@pytest.mark.codex
def test_rows_run_and_print_their_tables():
    command = [sys.executable, "-m", "benchmarks", "--quick", "headline", "growth"]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)

    cases = [line.split(" | ")[0] for line in printed.stdout.splitlines()]
    assert {"| cowo", "| Raw JSON-RPC client", "| chain", "| fan-in"} <= set(cases)
