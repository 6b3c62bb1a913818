"""A resume does not pay again for want of an option or a variable."""

import os
from unittest import mock

import pytest

from cowo._agents.arguments.defaults import current_defaults
from cowo._cli.flags import RunFlags
from cowo._cli.running import supervised
from cowo._errors import InvalidArgument
from cowo._runtime.runtime import current_runtime


def choices(env, **options):
    flags = RunFlags(run_id="r", quiet=True, **options)
    with mock.patch.dict(os.environ, env), supervised(flags, "test"):
        now = current_runtime().env
        return (
            current_defaults().get("model"),
            now.get("COWO_SANDBOX"),
            now.get("COWO_TEMPORAL"),
        )


def test_choices_are_kept_until_they_are_made_anew():
    first = {"COWO_SANDBOX": "read-only", "COWO_TEMPORAL": "fleet.invalid:7233"}
    expected = "cheap", *first.values()
    assert choices(first, model="cheap") == choices({}) == expected
    assert choices({"COWO_TEMPORAL": ""}, model="dear") == ("dear", "read-only", "")
    assert choices({}) == ("dear", "read-only", None)


def test_a_missing_base_url_is_refused(dead_url):
    choices({"OPENAI_BASE_URL": dead_url})
    with pytest.raises(InvalidArgument, match="started with OPENAI_BASE_URL"):
        choices({})
    assert choices({"OPENAI_BASE_URL": ""}) == choices({})


def test_the_tier_is_kept():
    for flags in (RunFlags(run_id="r", tier="flex"), RunFlags(run_id="r")):
        with supervised(flags, "test"):
            assert current_defaults()["tier"] == "flex"


def test_a_temperature_of_0_and_an_output_limit_are_kept():
    for flags in (RunFlags(run_id="r", temperature=0, max_output_tokens=9), RunFlags(run_id="r")):
        with supervised(flags, "test"):
            assert current_defaults().items() >= {("temperature", 0), ("max_output_tokens", 9)}
