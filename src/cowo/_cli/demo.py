"""`cowo demo`: one reviewer for each file, and one agent that merges their findings."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import cowo
from cowo._cli.demo_model import FILE_PREFIX, DemoReview, stand_in
from cowo._codex.diagnosis import diagnosing
from cowo._text import printable
from cowo.testing import scripted_model

_FILES = 5
_BUDGET = 400_000
_SIZES = range(1, 60_000)
_SOURCE = {".c", ".cc", ".cpp", ".cs", ".go", ".java", ".js", ".jsx", ".kt", ".php", ".py"}
_SOURCE |= {".rb", ".rs", ".sh", ".swift", ".ts", ".tsx"}
_NOT_SOURCE = {"build", "dist", "node_modules", "site-packages", "target", "vendor", "venv"}


def demo(folder: Path | None = None, /) -> None:
    """Review some source files with a small, read-only, budget-capped graph of agents.

    Args:
        folder: Where the files are. By default here or, if there are none, cowo's own.
    """
    if folder and not folder.is_dir():
        raise cowo.InvalidArgument(f"{str(folder)!r} is not a folder")
    candidates = [folder] if folder else [Path.cwd(), Path(cowo.__file__).parent]
    for root in candidates:
        if files := _pick(root):
            break
    else:
        raise cowo.InvalidArgument(f"there are no source files in {str(folder)!r}")

    with contextlib.ExitStack() as stack:
        if model := asyncio.run(_real_model()):
            print(f"Using the model {printable(model)}.")
        else:
            print("No credential found, so a scripted model stands in. (`cowo login` signs in.)")
            stack.enter_context(scripted_model(stand_in))
        cowo.spent.total = min(_BUDGET, cowo.spent.remaining())
        print(f"Reviewing {len(files)} files in {printable(str(root))}, read-only.", flush=True)
        _show(_review(root, files))
        print(f"\nSpent {cowo.spent.spent():,} of at most {cowo.spent.total:,} tokens.")


def _review(root: Path, files: list[str]) -> DemoReview:
    reviews = [
        cowo.task(
            f"Find up to three bugs in this file.\n{FILE_PREFIX}{json.dumps(file)}",
            label=file,
            schema=DemoReview,
        )
        for file in files
    ]
    merge = cowo.task(
        "Merge these reviews into one, the worst findings first.",
        label="merge",
        schema=DemoReview,
        lean=True,
    )
    reviews >> merge
    return cowo.dag(merge, sandbox="read-only", cwd=root).run()


def _show(review: DemoReview) -> None:
    print(f"\n{printable(review.summary)}\n")
    for finding in review.findings:
        print(printable(f"  {finding.severity:<7}{finding.file}:{finding.line}  {finding.problem}"))


async def _real_model() -> str | None:
    async with diagnosing(os.environ) as codex:
        with contextlib.suppress(cowo.AuthError):
            await codex.credential()
            return await codex.model()
    return None


def _pick(root: Path) -> list[str]:
    """Return the largest source files that are still short enough to read quickly."""
    sized = [(size, file) for file in _sources(root) if (size := file.stat().st_size) in _SIZES]
    return sorted(str(file.relative_to(root)) for _, file in sorted(sized)[-_FILES:])


def _sources(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name[0] != "." and name not in _NOT_SOURCE]
        for file in (Path(folder, name) for name in names if name.isprintable()):
            if file.suffix in _SOURCE and file.is_file() and not file.is_symlink():
                yield file
