"""Whose each file is, and what to call them without repeating a name or a serial number from a file."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from handrail.core.errors import HandrailError
from handrail.logs.glucose.export import Export
from handrail.logs.glucose.sheets import bare
from handrail.logs.glucose.sources import ONLY_PATIENT

_NOBODY = re.compile(r"redact|anonym|remov|unknown|de.?ident|^(x+|n ?a|name|patient|participant|subject|user)$")
_SERIAL = re.compile(r"(?=.*\d).{6}")
_PARTS = re.compile(r"(insulin|manual)[ _]data|train(ing)?|test(ing)?", re.IGNORECASE)  # folders within one export


def tidy(name: str) -> str:
    """Without the differences that no reader can see."""
    visible = "".join(letter for letter in unicodedata.normalize("NFKC", name) if unicodedata.category(letter) != "Cf")
    return " ".join(visible.split())


def place_of(file: Path, named: Path) -> Path:
    """The folder or archive that holds one person's files, unless their headers say otherwise."""
    inside = file.relative_to(named).parts
    if len(inside) > 1 and not _PARTS.fullmatch(inside[0]):
        return named / inside[0]
    place = file if file.suffix.lower() == ".zip" else named if inside else file.parent
    return place.parent if _PARTS.fullmatch(place.name) else place


@dataclass
class _Person:
    identity: frozenset[str]  # the words of a name or a code, in any order
    places: set[Path] = field(default_factory=set)
    files: list[tuple[str, Export]] = field(default_factory=list)

    @property
    def sensed(self) -> bool:
        return any("glucose" in export.parts for _, export in self.files)


def _words(name: str) -> frozenset[str]:
    words = re.findall(r"[^\W_]+", tidy(name).casefold())
    return frozenset() if all(map(_NOBODY.search, words)) else frozenset(words)


def by_person(files: list[tuple[Path, str, Export]], show_names: bool) -> dict[str, list[Export]]:
    """From each file's place, name and contents. Files with one name in their headers are one person's."""
    people: dict[object, _Person] = {}
    for place, name, export in files:
        identity = _words(export.code or export.owner)
        person = people.setdefault(identity or place, _Person(identity))
        person.places.add(place)
        person.files.append((name, export))
    for key, person in list(people.items()):
        others = [other for other in people.values() if other is not person]
        beside = [other for other in others if other.places & person.places]
        if not person.identity and len(beside) > 1:
            raise HandrailError(
                f"{person.files[0][0]} names nobody, and lies among the exports of {len(beside)} people. "
                "Give each person a folder."
            )
        # A pump's files join the one sensor's that they can belong to.
        hosts = [other for other in beside or others if other.sensed and not person.sensed]
        hosts = [
            other for other in hosts if other.identity & person.identity or not (other.identity and person.identity)
        ]
        if len(hosts := beside if beside and not person.identity else hosts) == 1:
            hosts[0].files += people.pop(key).files

    private = {bare(word) for _, _, export in files for word in _words(export.owner) if len(word) > 1}
    private |= {word for _, _, export in files for word in _words(" ".join(export.serials)) if _SERIAL.match(word)}
    named: dict[str, list[Export]] = {}
    for number, person in enumerate(people.values(), 1):
        exports, place = [export for _, export in person.files], min(person.places)
        shared = sum(place in other.places for other in people.values()) > 1
        own = tidy(Path(person.files[0][0]).stem if shared else place.name.removesuffix(".zip"))
        choices = [
            *(tidy(export.owner) for export in exports if show_names),
            *(export.code for export in exports),
            ONLY_PATIENT if len(people) == 1 else "" if any(word in bare(own) for word in private) else own,
            f"{ONLY_PATIENT} {number}",
        ]
        named[next(name for name in choices if name and name not in named)] = exports
    return named
