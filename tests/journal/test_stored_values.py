import json

import pytest

import cowo
from cowo._journal import stored_values
from tests.support import python


def test_own_classes_are_stored_without_their_files():
    value = [cowo.SKIPPED, cowo.Usage(input=1), cowo.Merge("out", "abc", [], {})]
    stored = json.dumps(stored_values.store(value))
    assert stored.count('["cowo", ') == 3 and "cowo." not in stored
    assert stored_values.restore(json.loads(stored)) == value


@pytest.mark.parametrize("name", stored_values._PARTS_OF_PUBLIC_VALUES)
def test_parts_of_public_values_are_where_the_table_says(name):
    assert stored_values._class_at("cowo", name).__name__ == name


def test_a_journal_cannot_name_a_private_class():
    with pytest.raises(TypeError, match="is not a class"):
        stored_values.restore({"state": ["cowo._journal.journal", "Record", {"dict": []}]})


def test_a_merge_is_resumed_by_a_process_that_has_not_imported_its_class(model, checkout):
    checkout("branch", "side")
    source = (
        "import cowo\n"
        "merge = cowo.step(lambda ups: cowo.merge_branches(['side'], into='out'), once='m')\n"
        "graph = cowo.dag(merge)\n"
        "print(graph.run(run_id='r').branch, graph.reused)"
    )
    for expected in ("out 0\n", "out 1\n"):
        with python(source, model) as process:
            assert process.communicate()[0] == expected
