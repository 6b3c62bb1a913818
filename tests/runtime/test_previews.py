import collections
from dataclasses import dataclass, field

import pydantic
import pytest

from cowo._runtime.previews import preview


@dataclass
class Module:
    name: object
    imports: list


class Package(pydantic.BaseModel):
    name: object
    imports: list


@pytest.mark.parametrize("kind", [Module, Package])
def test_a_part_that_records_share_is_not_read_once_for_each_path_to_it(kind):
    reads = []

    class Name:
        def __repr__(self):
            reads.append(self)
            return "n"

    top = kind(name=Name(), imports=[])
    for _ in range(12):
        top = kind(name=Name(), imports=[top, top])
    assert preview(top).startswith(f"{kind.__name__}(name=n, imports=[")
    assert "name=n" in preview(collections.defaultdict(list, top=top))
    assert len(reads) < 10


def test_a_record_shows_no_more_than_its_own_text_would():
    @dataclass
    class Login:
        user: str
        password: str = field(repr=False)

    @dataclass(repr=False)
    class Admin(Login):
        pin: str

    @dataclass
    class Card:
        number: str

        def __repr__(self):
            return "a card"

    class Note(pydantic.BaseModel):
        text: str

        def __str__(self):
            return "a note"

    assert preview([Admin("ann", "hidden", "1234"), Card("42")]) == "[Admin(user='ann'), a card]"
    assert preview(Note(text="hidden")) == "a note"
