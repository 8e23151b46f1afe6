"""Fingerprints of code: a module and all that it imports, whatever its comments, docstrings and layout.

Imports are read from the source and never run. So one inside a function counts, and nothing depends on what was
imported before. The standard library, and the installed libraries that Handrail itself imports, are not followed.
Handrail's own `__init__.py` files only list names. They do not count, so that a new component makes nothing stale.
"""

import ast
import hashlib
import pkgutil
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from handrail.core.files import digest

# Read now, so that an edit during a run is not taken for the code that ran.
OWN_SOURCE = {path: path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))}
_LIBRARIES = set(re.findall(r"^\s*(?:import|from) (\w+)", b"".join(OWN_SOURCE.values()).decode(), re.M)) - {"handrail"}
_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_IMPORTERS = ("import_module", "__import__", "spec_from_file_location")


class _Module(NamedTuple):
    path: Path
    source: bytes
    digest: str
    imports: set[str]


_modules: dict[str, _Module | None] = {}


def homes(*things: Any) -> list[str]:
    """The modules that define these functions, classes or objects. A string names a module."""
    names = set()
    for thing in things:
        if isinstance(thing, partial):
            names.update(homes(thing.func, *filter(callable, [*thing.args, *thing.keywords.values()])))
        elif isinstance(thing, str | ModuleType):
            names.add(thing if isinstance(thing, str) else thing.__name__)
        elif thing is not None:
            names.add(getattr(thing, "__module__", None) or type(thing).__module__)
    return sorted(names)


def imported(*things: Any) -> dict[str, Path]:
    """The files of the things' modules and of all that those import, directly or not, by name."""
    return {name: module.path for name, module in _reached(things).items()}


def fingerprint(*things: Any) -> str:
    modules = _reached(things).items()
    return digest({name: module.digest for name, module in modules if not _only_lists(name, module)})


def installed(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.resolve().is_relative_to, _INSTALLED))


def refresh() -> bool:
    """Before a run: whether a module of the user's was edited since the last. What uses it is then imported anew."""
    invalidate_caches()
    theirs = {name: module for name, module in _modules.items() if module and not _is_own(name)}
    edited = {name for name, m in theirs.items() if locate(name) != m.path or m.path.read_bytes() != m.source}
    users, found = set[str](), edited
    while found:
        users |= found
        found = {name for name, module in theirs.items() if name not in users and module.imports & found}
    packages = {name.partition(".")[0] for name in users}
    for name, module in list(_modules.items()):
        if not module:
            del _modules[name]
        elif name.partition(".")[0] in packages - {"__main__"}:
            del _modules[name]
            sys.modules.pop(name, None)
    return bool(edited)


def locate(name: str) -> Path | None:
    """A module's file, found without importing it or its package."""
    if name == "__main__":
        file = getattr(sys.modules[name], "__file__", None)
    else:
        file = (spec := _spec(name)) and spec.has_location and spec.origin
    return Path(file) if file and Path(file).is_file() else None


def _spec(name: str) -> ModuleSpec | None:
    package = name.rpartition(".")[0]
    if not package:
        try:
            return find_spec(name)
        except ValueError:  # a module that was made in memory
            return None
    finders = filter(None, map(pkgutil.get_importer, _folders(package)))
    return next(filter(None, (finder.find_spec(name) for finder in finders)), None)


def _folders(package: str) -> list[str]:
    return list(((spec := _spec(package)) and spec.submodule_search_locations) or ())


def _is_own(name: str) -> bool:
    return name.partition(".")[0] == "handrail"


def _only_lists(name: str, module: _Module) -> bool:
    return _is_own(name) and module.path.stem == "__init__"


def _is_library(name: str) -> bool:
    top = name.partition(".")[0]
    if top not in _LIBRARIES and top not in sys.stdlib_module_names:
        return False
    path = locate(top)  # the user's own fork of a library, or a module of the same name, is theirs
    return not path or installed(path)


def _reached(things: tuple[Any, ...]) -> dict[str, _Module]:
    found: dict[str, _Module | None] = {}
    waiting = homes(*things)
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        if name not in _modules:
            _modules[name] = _read(name)
        module = found[name] = _modules[name]
        waiting += module.imports if module else ()
    return {name: module for name, module in sorted(found.items()) if module}


def _read(name: str) -> _Module | None:
    if not (path := locate(name)):
        return None
    source = OWN_SOURCE.get(path) or path.read_bytes()
    try:
        tree = ast.parse(source)
        names = {name, *(each for node in _running(tree) for each in _named_by(node, name, path))}
        code = digest(ast.dump(tree))
    except (SyntaxError, ValueError, RecursionError):  # it is compiled, say
        return _Module(path, source, hashlib.sha256(source).hexdigest(), set())
    # Importing a module runs its packages too.
    names = {each.rsplit(".", depth)[0] for each in names for depth in range(each.count(".") + 1)}
    libraries = set(filter(_is_library, {each.partition(".")[0] for each in names}))
    if name.partition(".")[0] in libraries:
        names = set()
    followed = {each for each in names if each.partition(".")[0] not in libraries}
    return _Module(path, source, code, set(filter(_is_own, followed)) if _is_own(name) else followed)


def _running(node: Any) -> Iterator[ast.AST]:
    """Every node of a tree, from which it cuts the docstrings and what only a type checker reads."""
    if isinstance(node, ast.If) and "TYPE_CHECKING" in (getattr(node.test, "id", ""), getattr(node.test, "attr", "")):
        node.body = []
    if isinstance(getattr(node, "body", None), list):
        node.body = [x for x in node.body if not (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant))]
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _running(child)


def _named_by(node: ast.AST, module: str, path: Path) -> Iterator[str]:
    """What a node may import. Handrail's own lazy names are left out: a job's settings name its components."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = _absolute("." * node.level + (node.module or ""), package)
        yield base
        for alias in node.names:
            yield from _members(base, _folders(base)) if alias.name == "*" else [f"{base}.{alias.name}"]
    elif _is_own(module):
        return
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield from re.findall(r"^([\w.]+):[\w./-]+$", node.value)  # as in gymnasium.register(entry_point=...)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS):
        texts = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
        names = [_absolute(text, package) for text in texts if isinstance(text, str)]
        yield from names
        if not all(isinstance(part, ast.Constant) for part in node.args):  # a computed name may be any neighbour's
            yield from _members(package, [str(path.parent)] if package or not installed(path) else [])
            yield from (member for name in names for member in _members(name, _folders(name)))


def _absolute(name: str, package: str) -> str:
    level = len(name) - len(name.lstrip("."))
    return (f"{package.rsplit('.', level - 1)[0]}.{name[level:]}" if level else name).strip(".")


def _members(package: str, folders: list[str]) -> list[str]:
    return [f"{package}.{module.name}".lstrip(".") for module in pkgutil.iter_modules(folders)]
