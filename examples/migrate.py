"""Find the modules that need a change, make it in each, test it, and land what passes together.

cowo run examples/migrate.py "Use pathlib instead of os.path" "pytest -q" -- --setup "uv sync"

The result is the branch `migrated`. Your checkout is not touched. This is the idea in one graph;
`cowo migrate` also checks that the job is done, and runs the tests far less often.
"""

import argparse
import sys

import cowo
from cowo import dag, each, task

parser = argparse.ArgumentParser()
parser.add_argument("change")
parser.add_argument("tests", help="the command that runs the tests")
parser.add_argument("--setup", help="the command that prepares a worktree")
parser.add_argument("--network", action="store_true", help="for tests that use it, or loopback")
args = parser.parse_args()

tests = cowo.command(args.tests, network=args.network)
tree = cowo.Worktree(setup=args.setup)


def migrate(module):
    return task(f"In {module}: {args.change}", label=module, worktree=tree, check=tests)


# The tests run first, so that no tokens are spent if they already fail.
sound = cowo.command(args.tests, network=args.network, worktree=tree)
find = task(
    f"List the modules that need this: {args.change}", schema=list[str], sandbox="read-only"
)
fixes = find.after(sound) >> each(migrate)

landing = dag(fixes >> cowo.land(into="migrated", check=tests, squash=True)).run()
print(landing)
sys.exit(1 if landing.rejected else 0)
