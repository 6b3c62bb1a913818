import importlib
import typing

import pytest

import cowo
from cowo._agents.arguments.options import PER_SEND, Options, TurnOptions, names_in


@pytest.mark.parametrize("name", ["", ".events", ".runs", ".temporal", ".testing"])
def test_public_classes_report_their_public_module(name):
    module = importlib.import_module(f"cowo{name}")
    values = [getattr(module, each) for each in module.__all__]
    classes = [value for value in values if isinstance(value, type)]
    assert classes and [kind for kind in classes if kind.__module__ != module.__name__] == []


def test_the_options_types_agree_with_their_table():
    deciding_the_result = {"schema", "worktree"}
    assert {*cowo.AgentOptions.__annotations__, *deciding_the_result} == {*Options.__annotations__}
    assert {*typing.get_type_hints(TurnOptions), "schema"} == {*names_in(PER_SEND)}
