"""What differs on macOS, as far as Linux can show it."""

import resource
import sys
import uuid
from subprocess import PIPE

import psutil

from cowo._codex.sandbox import orphans
from cowo._concurrency.descriptors import raise_descriptor_limit


def test_the_descriptor_limit_rises_where_the_kernel_refuses_a_high_one(monkeypatch):
    limits = [256, resource.RLIM_INFINITY]

    def as_macos(which, wanted):
        if wanted[0] > 24_576:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda which: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", as_macos)
    assert raise_descriptor_limit() == 10_240


def test_only_a_servers_own_commands_are_ended():
    mark, command = uuid.uuid4().hex, [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": PIPE, "stdout": PIPE}
    with (
        psutil.Popen(command, env={orphans.MARK: mark}, **pipes) as ours,
        psutil.Popen(command, env={orphans.MARK: f"{mark}2"}, **pipes) as other,
    ):
        ours.stdout.readline(), other.stdout.readline()
        orphans.kill_all(mark)
        assert ours.wait(60) == -9 and other.poll() is None
        other.kill()
