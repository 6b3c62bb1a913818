"""Building the permission profile that tells codex's sandbox what an agent may read and write.

At each path, the profile grants the lesser of what the user's codex config allows and what cowo
allows.
"""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cowo._backend import Json, ThreadSpec
from cowo._codex.config.settings import nested, overlay
from cowo._codex.sandbox import env_files, private_paths
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._folders import user_home

PROFILE = "cowo-agent"

_ORDER = ("deny", "read", "write")
_WORKSPACE = ":workspace_roots"
_PROTECTED = (".git", ".codex", ".agents")
_GLOB = re.compile(r"[*?\[\]]")
_ROOT = Path("/")
_TMP = Path("/tmp")
_BUILT_IN: dict[str, Json] = {
    ":read-only": {":root": "read"},
    ":workspace": {
        ":root": "read",
        _WORKSPACE: {".": "write"},
        ":slash_tmp": "write",
        ":tmpdir": "write",
    },
    ":danger-full-access": {":root": "write"},
}


_Pairs = tuple[tuple[Path, str], ...]


@dataclass(slots=True)
class _Rights:
    """The access ("deny", "read" or "write") at some paths. The deepest matching path applies."""

    paths: dict[Path, str] = field(default_factory=dict)
    patterns: Json = field(default_factory=dict)
    """Entries that do not name a single path, such as globs and ":minimal"."""

    def at(self, path: Path) -> str:
        return self.stated_at(path) or "deny"

    def stated_at(self, path: Path) -> str | None:
        return next((self.paths[p] for p in (path, *path.parents) if p in self.paths), None)

    def is_all_writable(self, folder: Path) -> bool:
        below = (access for path, access in self.paths.items() if path.is_relative_to(folder))
        return not self.patterns and {self.at(folder), *below} == {"write"}

    def limit(self, path: Path, access: str) -> None:
        self.paths[path] = _lesser(access, self.paths.get(path, access))


def profile(
    spec: ThreadSpec, config: Json, env: Mapping[str, str], binary: str, scratch: Path | None = None
) -> Json:
    """Return an agent's permission profile. This function blocks.

    `config` is the user's codex config, with the agent's `config=` laid over it.
    """
    cwd = Path(spec.cwd).resolve()
    users_profile = _users_profile(config)
    users = _users_rights(users_profile, cwd, env)
    if users.at(cwd) == "deny":
        raise InvalidArgument(
            f"the permission profile {config['default_permissions']!r} in codex's config does "
            f"not let agents read {spec.cwd!r}; choose another cwd, or change the profile"
        )
    if users.at(codex := _folder_of(binary)) == "deny":
        users.paths[codex] = "read"  # Codex runs itself inside the sandbox.

    writable = []
    network = spec.network
    if spec.sandbox == "workspace-write":
        asked = nested(spec.config).get("sandbox_workspace_write", {})
        network = network or asked.get("network_access", False)
        extra = [_absolute(root, cwd, env) for root in asked.get("writable_roots", ())]
        for root in [*extra, *([cwd] if spec.sandbox_given else [])]:
            if users.at(root) == "read":
                users.paths[root] = "write"
        writable = [cwd, *extra, *([] if scratch else _temp_folders(config, env))]
    if scratch:
        users.paths[scratch] = "write"
        writable.append(scratch)

    # On Linux, the sandbox can expose a folder inside a denied one, if all of it is writable. So
    # for a worktree, COWO_HOME can be denied as a whole. Otherwise each neighbour of the worktree
    # needs a denial of its own, and every model request would list them all.
    readable = [Path(path).resolve() for path in spec.readable]
    opens = sys.platform == "linux" and cwd in writable and users.is_all_writable(cwd)
    granted = [] if opens and not readable else [cwd, *readable]
    private = private_paths.find(env, granted, _env_files(cwd, readable, env))
    if cwd in private.cowo_homes:
        raise InvalidArgument(f"{str(cwd)!r} is COWO_HOME, which agents may not see; move it")
    # An agent that could write to these folders could forge a person's approval, or install a hook
    # that runs outside the sandbox.
    guarded = dict.fromkeys([*private.cowo_homes, *private.codex_homes], "read")
    guarded |= dict.fromkeys(private.hidden, "deny")
    entries = _entries(cwd, tuple(writable), tuple(guarded.items()), tuple(users.paths.items()))
    return {
        "filesystem": overlay(users.patterns, entries),
        "network": {**users_profile.get("network", {}), "enabled": network},
    }


def surely_allows_reading(profile: Json, cwd: Path, path: Path) -> bool:
    """Return True if the profile certainly lets an agent read `path`.

    The result is False if the profile has globs or other entries that only codex can judge.
    """
    named = {":root": _ROOT, _WORKSPACE: cwd}
    rights = _Rights()
    for name, entry in profile["filesystem"].items():
        base = named.get(name, Path(name))
        if not base.is_absolute() or not isinstance(entry, dict) or entry.keys() != {"."}:
            return False
        rights.paths[base] = entry["."]
    return rights.at(path) != "deny"


async def is_read_only_by_config(spec: ThreadSpec, config: Json, env: Mapping[str, str]) -> bool:
    """Return True if codex's config forbids the writes that cowo's default would allow."""
    if spec.sandbox != "workspace-write" or spec.sandbox_given:
        return False
    users_profile = _users_profile(config)
    if users_profile.get("filesystem") == _BUILT_IN[":danger-full-access"]:
        return False
    cwd = Path(spec.cwd)
    users = await in_thread(_users_rights, users_profile, cwd, env)
    return users.at(cwd) != "write"


def _users_profile(config: Json) -> Json:
    name = config.get("default_permissions")
    if name is None:
        name = ":read-only" if config.get("sandbox_mode") == "read-only" else ":danger-full-access"
    chain: dict[str, Json] = {}
    known = config.get("permissions", {}) | {k: {"filesystem": v} for k, v in _BUILT_IN.items()}
    while name is not None:
        if name in chain or name not in known:
            raise InvalidArgument(f"codex's config has no usable permission profile {name!r}")
        chain[name] = known[name]
        name = known[name].get("extends")
    return overlay(*reversed(chain.values()))


def _users_rights(users_profile: Json, cwd: Path, env: Mapping[str, str]) -> _Rights:
    roots = [name for name, used in users_profile.get("workspace_roots", {}).items() if used]
    bases = {
        ":root": [_ROOT],
        ":slash_tmp": [_TMP.resolve()],
        ":tmpdir": [Path(env["TMPDIR"]).resolve()] if env.get("TMPDIR") else [],
        _WORKSPACE: [cwd, *(_absolute(root, cwd, env) for root in roots)],
    }
    rights = _Rights()
    denied_globs: list[tuple[Path, str]] = []
    for key, value in users_profile.get("filesystem", {}).items():
        if key not in bases and not key.startswith(("/", "~")):
            rights.patterns[key] = value
            continue
        scoped = value if isinstance(value, dict) else {".": value}
        if not isinstance(value, dict) and (glob := _GLOB.search(key)):
            folder = key[: glob.start()].rpartition("/")[0]
            scoped = {key[len(folder) + 1 :]: value}
            key = folder or "/"
        for base in bases[key] if key in bases else [_absolute(key, cwd, env)]:
            for below, access in scoped.items():
                access = "deny" if access == "none" else access
                if access == "deny" and _GLOB.search(below):
                    denied_globs.append((base, below))
                else:
                    rights.limit((base / below.removesuffix("**")).resolve(), access)

    # What is restricted in a checkout is restricted in its worktree, and the other way round.
    twins = _checkout_and_worktree(cwd, env)
    if twins and cwd not in rights.paths:
        rights.paths[cwd] = rights.at(next(_counterparts(cwd, twins)))
    for path, access in list(rights.paths.items()):
        for twin in _counterparts(path, twins) if access != "write" else ():
            if twin.exists():
                rights.limit(twin.resolve(), access)
    for base, pattern in denied_globs:
        for folder in (base, *_counterparts(base, twins)):
            key = _WORKSPACE if folder == cwd else str(folder)
            rights.patterns.setdefault(key, {})[pattern] = "deny"
    return rights


@functools.lru_cache(maxsize=64)
def _entries(cwd: Path, writable: tuple[Path, ...], guarded: _Pairs, allowed: _Pairs) -> Json:
    """Return the profile's filesystem entries.

    Each has the form `{base: {".": access}}`, in which codex never reads the path as a glob.
    """
    users = _Rights(dict(allowed))
    ours = _our_rights(cwd, writable, dict(guarded))
    # Codex keeps these folders read-only by itself, unless an entry of the user's names them.
    for path in (root / name for root in writable for name in _PROTECTED):
        if path not in writable and any(named.is_relative_to(path) for named in users.paths):
            ours.limit(path, "read")
    paths = _intersection(users, ours)
    names = {_ROOT: ":root", cwd: _WORKSPACE}
    return {names.get(path, str(path)): {".": access} for path, access in paths.items()}


def _our_rights(cwd: Path, writable: tuple[Path, ...], guarded: dict[Path, str]) -> _Rights:
    rights = _Rights({_ROOT: "read", **dict.fromkeys(writable, "write")})
    rights.paths |= {path: access for path, access in guarded.items() if path != cwd}
    # Renaming a folder would take what is in it out from under its rule. A folder with an
    # entry of its own is a mount point, and cannot be renamed.
    for folder in {folder for path in guarded for folder in path.parents}:
        if rights.at(folder) == "write":
            rights.paths[folder] = "write"
    return rights


def _intersection(users: _Rights, ours: _Rights) -> dict[Path, str]:
    both = _Rights()
    for path in sorted({*users.paths, *ours.paths}):
        if users.stated_at(path) is None and ours.at(path) != "deny":
            continue
        access = _lesser(users.at(path), ours.at(path))
        # An entry that repeats its parent's access is left out, because a denial within a denial
        # keeps codex's sandbox from starting.
        if access == "write" or access != both.stated_at(path):
            both.paths[path] = access
    return both.paths


@functools.cache
def _folder_of(binary: str) -> Path:
    return Path(binary).resolve().parent


def _temp_folders(config: Json, env: Mapping[str, str]) -> Iterator[Path]:
    settings = config.get("sandbox_workspace_write", {})
    if not settings.get("exclude_slash_tmp"):
        yield _TMP.resolve()
    if not settings.get("exclude_tmpdir_env_var") and env.get("TMPDIR", "").startswith("/"):
        yield Path(env["TMPDIR"]).resolve()


def _env_files(cwd: Path, readable: list[Path], env: Mapping[str, str]) -> list[Path]:
    """Return the project's `.env` files to hide. A worktree's copies were asked for, and stay."""
    twins = _checkout_and_worktree(cwd, env)
    folders = {next(_counterparts(cwd, twins), cwd)}
    # The project that the program runs in counts too, if its folder still exists.
    with contextlib.suppress(OSError):
        folders.add(Path.cwd())
    homes = private_paths.cowo_homes(env)
    hidden = [
        path
        for path in env_files.find(folders, env)
        if path not in readable and not any(map(path.is_relative_to, homes))
    ]
    env_files.report(
        path for path in hidden if not any(copy.exists() for copy in _counterparts(path, twins))
    )
    return hidden


def _checkout_and_worktree(cwd: Path, env: Mapping[str, str]) -> tuple[Path, ...]:
    """Return the main checkout and the worktree if `cwd` is in a worktree of cowo's, or else ()."""
    for folder in (cwd, *cwd.parents):
        if (link := folder / ".git").is_file():
            if not any(map(cwd.is_relative_to, private_paths.cowo_homes(env))):
                break
            target = link.read_text(errors="replace").removeprefix("gitdir:").strip()
            checkout, is_linked, _ = str((folder / target).resolve()).partition("/.git/worktrees/")
            return (Path(checkout), folder) if is_linked else ()
    return ()


def _counterparts(path: Path, twins: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the path that matches `path` in the other of a checkout and its worktree, if any."""
    for root, other_root in zip(twins[::-1], twins, strict=True):
        if path.is_relative_to(root):
            yield other_root / path.relative_to(root)
            return


def _absolute(path: str, cwd: Path, env: Mapping[str, str]) -> Path:
    if (path + "/").startswith("~/") and (home := user_home(env)):
        path = str(home) + path[1:]
    return (cwd / path).resolve()


def _lesser(first: str, second: str) -> str:
    return min(first, second, key=_ORDER.index)
