"""`cowo skill install`."""

from importlib.resources import files
from pathlib import Path

from cyclopts import App

from cowo._cli.flags import Flag
from cowo._errors import InvalidArgument
from cowo._text import printable

app = App(name="skill", help="Teach codex to write and run cowo workflows.")


@app.command
def install(*, project: Flag = False, force: Flag = False) -> None:
    """Give codex a skill for writing, rehearsing and running cowo workflows.

    Args:
        project: Put it in this folder's .agents/skills, and not in your home folder's.
        force: Replace a copy that differs, such as one that you edited or an older one.
    """
    skill = (files("cowo._cli") / "SKILL.md").read_bytes()
    path = (Path.cwd() if project else Path.home()) / ".agents/skills/cowo/SKILL.md"
    try:
        if path.exists() and path.read_bytes() != skill and not force:
            raise InvalidArgument(f"{path} exists, and differs. --force replaces it")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(skill)
    except OSError as error:
        raise InvalidArgument(f"cannot write {path}: {error.strerror}") from None
    print(printable(f"Wrote {path}. In codex, mention $cowo to use it."))
