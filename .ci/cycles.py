"""Fails if the modules of a crate import each other in a cycle. A re-exported name counts where it is defined."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]


def source(file: Path) -> str:
    """Without comments, strings and the tests at its end."""
    text = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", file.read_text())[0]
    return re.sub(r'//.*|"(?:\\[\s\S]|[^"\\])*"', "", text)


def paths(tree: str) -> Iterator[Module]:
    """The paths of a `use` tree, such as `a::{b, c::d}`."""
    prefixes: list[Module] = [()]
    for path, mark in re.findall(r"([\w:*]*)(?:\s+as\s+\w+)?\s*([{},]|$)", tree):
        parts = tuple(part for part in path.split("::") if part)
        if mark == "{":
            prefixes.append(prefixes[-1] + parts)
        elif parts:
            yield prefixes[-1] + parts
        if mark == "}":
            prefixes.pop()


class Crate:
    def __init__(self, folder: Path) -> None:
        self.uses: dict[Module, list[Module]] = {}
        self.needs: dict[Module, list[Module]] = {}
        for file in folder.rglob("*.rs"):
            parts = file.relative_to(folder).with_suffix("").parts
            if not {"tests", "fixtures", "main"} & set(parts):
                module, text = parts[:-1] if parts[-1] in ("mod", "lib") else parts, source(file)
                trees = re.findall(r"(pub\S* )?\buse ([^;]+);", text)
                inline = re.findall(r"\b\w+(?:::\w+)+", re.sub(r"\buse [^;]+;", "", text))
                self.uses[module] = [path for _, tree in trees for path in paths(tree)]
                needed = [tree for is_public, tree in trees if not is_public] + inline
                self.needs[module] = [path for tree in needed for path in paths(tree)]

    def home(self, module: Module, path: Module) -> Module | None:
        """The module that defines what `path` names in `module`; None for another crate's."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.uses:
            return None
        for part in path:
            if part in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[part]
            elif (*module, part) in self.uses:
                module = (*module, part)
            else:
                imported = next((it for it in self.uses[module] if it[-1] == part != "*"), None)
                return self.home(module, imported) if imported and imported != path else module
        return module

    def cycle(self) -> list[Module]:
        homes = {it: {self.home(it, path) for path in needs} - {it, None} for it, needs in self.needs.items()}
        try:
            TopologicalSorter(homes).prepare()
        except CycleError as error:
            return list(reversed(error.args[1]))
        return []


def main() -> None:
    cycles = {folder: Crate(folder).cycle() for folder in sorted(Path("crates").glob("*/src"))}
    lines = [f"{it}: {' -> '.join('::'.join(m) or 'lib' for m in cycle)}" for it, cycle in cycles.items() if cycle]
    sys.exit("\n".join(lines) or None)


if __name__ == "__main__":
    main()
