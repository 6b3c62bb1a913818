import subprocess
import sys

import pytest

import cowo
from tests.support import ROOT


@pytest.mark.extended
@pytest.mark.parametrize(
    "checker",
    [["mypy"], ["pyright", "--outputjson", "--pythonpath", sys.executable]],
    ids=lambda checker: checker[0],
)
def test_a_schemas_type_flows_to_the_result(checker):
    """With --outputjson, pyright's wrapper does not look online for a newer version."""
    command = [sys.executable, "-m", *checker, "tests/typed_api.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_every_public_name_resolves_and_every_error_is_a_cowo_error():
    public = [getattr(cowo, name) for name in cowo.__all__]
    errors = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    assert errors and all(issubclass(error, cowo.CowoError) for error in errors)
