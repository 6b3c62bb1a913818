"""The pytest plug-in, which provides the `scripted_model` fixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cowo.testing import ScriptedModel


@pytest.fixture
def scripted_model(request: pytest.FixtureRequest) -> Iterator["ScriptedModel"]:
    """Agents talk to a scripted model. Set its `reply` to say how it answers.

    Parametrize it indirectly with dicts of `cowo.testing.scripted_model`'s keywords.
    """
    from cowo.testing import scripted_model

    with scripted_model(**getattr(request, "param", {})) as model:
        yield model
