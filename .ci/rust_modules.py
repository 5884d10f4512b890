"""Extracts the dependencies between the top-level modules of a Rust crate from its source files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

ROOT_MODULE = "crate"
TOKEN_PATTERN = re.compile(
    r"""(?P<ignored> //[^\n]*
        | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
        | [bc]?"(?:\\.|[^"\\])*"
        | b?'(?:\\.[^']*|[^'\\])' )
    | /\* | :: | (?:r\#)?\w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_DELIMITER_PATTERN = re.compile(r"/\*|\*/")
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
TEST_ATTRIBUTES = [["#", "[", "cfg", "(", "test", ")"], ["#", "[", "cfg", "(", "all", "(", "test"]]
NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

type Segments = tuple[str, ...]


class Token(NamedTuple):
    text: str
    line: int


@dataclass(frozen=True)
class Reference:
    """One path in the source. `segments` starts with `crate` if the path was relative to `crate`, `super` or `self`."""

    module: Segments
    segments: Segments
    imported_name: str | None  # The name that a `use` declaration binds, or `*`.
    file: Path
    line: int


def tokenize(source: str) -> Iterator[Token]:
    """Omits comments, and string and character literals."""
    position, line = 0, 1
    while match := TOKEN_PATTERN.search(source, position):
        end = match.end()
        if match[0] == "/*":
            depth = 1
            while depth and (delimiter := COMMENT_DELIMITER_PATTERN.search(source, end)):
                depth += 1 if delimiter[0] == "/*" else -1
                end = delimiter.end()
        elif not match["ignored"]:
            yield Token(match[0].removeprefix("r#"), line + source.count("\n", position, match.start()))
        line += source.count("\n", position, end)
        position = end


def remove_test_items(tokens: list[Token]) -> Iterator[Token]:
    texts, index = [token.text for token in tokens], 0
    while index < len(tokens):
        if not any(texts[index : index + len(attribute)] == attribute for attribute in TEST_ATTRIBUTES):
            yield tokens[index]
            index += 1
            continue
        depth = 0
        # A negative depth is the end of the enclosing block, after a field or a match arm.
        while index < len(tokens) and (depth := depth + NESTING.get(texts[index], 0)) >= 0:
            index += 1
            if depth == 0 and texts[index - 1] in (";", "}"):
                break


def parse_path_tree(tokens: list[Token], index: int, prefix: Segments) -> tuple[list[tuple[Segments, str, int]], int]:
    """Expands `a::{b, c as d}` into (segments, bound name, line) tuples. Also returns the index after the tree."""
    while tokens[index].text != "{":
        text, line = tokens[index]
        prefix = prefix if text == "self" and prefix else (*prefix, text)
        if tokens[index + 1].text != "::" or tokens[index + 2].text == "<":
            has_alias = tokens[index + 1].text == "as"
            return [(prefix, tokens[index + 2].text if has_alias else prefix[-1], line)], index + 1 + 2 * has_alias
        index += 2
    paths: list[tuple[Segments, str, int]] = []
    index += 1
    while tokens[index].text != "}":
        subtree, index = parse_path_tree(tokens, index, prefix)
        paths += subtree
        index += tokens[index].text == ","
    return paths, index + 1


@dataclass
class Crate:
    references: list[Reference] = field(default_factory=list)
    modules: set[Segments] = field(default_factory=set)
    items: set[Segments] = field(default_factory=set)
    root_identifiers: set[str] = field(default_factory=set)  # Used in the root module, outside `use` declarations.

    @classmethod
    def parse(cls, root_file: Path) -> Crate:
        crate = cls()
        crate._parse_file(root_file, (), root_file.parent)
        return crate

    def _parse_file(self, file: Path, file_module: Segments, source_directory: Path) -> None:
        tokens = [*remove_test_items(list(tokenize(file.read_text()))), *[Token("", 0)] * 3]
        scopes = [(file_module, 0)]  # Each enclosing module, with the brace depth of its body.
        index = depth = 0
        while text := tokens[index].text:
            (module, module_depth), next_text = scopes[-1], tokens[index + 1].text
            previous_text = tokens[index - 1].text
            is_use = previous_text == "use" and (text.isidentifier() or text == "{")
            if not module and not is_use and text.isidentifier() and previous_text not in ("mod", "."):
                self.root_identifiers.add(text)
            if is_use or (text.isidentifier() and next_text == "::"):
                paths, index = parse_path_tree(tokens, index, ())
                for segments, name, line in paths:
                    absolute = self._make_absolute(module, segments)
                    self.references.append(Reference(module, absolute, name if is_use else None, file, line))
                continue
            if text == "mod":
                child = (*module, next_text)
                self.modules.add(child)
                if tokens[index + 2].text == "{":
                    scopes.append((child, depth + 1))
                else:
                    directory = source_directory.joinpath(*child)
                    child_file = (
                        directory / "mod.rs" if (directory / "mod.rs").exists() else directory.with_suffix(".rs")
                    )
                    self._parse_file(child_file, child, source_directory)
            elif text in ITEM_KEYWORDS and depth == module_depth and previous_text != "'":
                self.items.add((*module, next_text))
            elif text == "macro_rules":
                # `#[macro_export]` puts the macro at the crate root, as a `pub use` there would.
                name = tokens[index + 2].text
                if any(token.text == "macro_export" for token in tokens[max(index - 12, 0) : index]):
                    self.references.append(Reference((), (ROOT_MODULE, *module, name), name, file, tokens[index].line))
            elif text in ("{", "}"):
                if text == "}" and depth == module_depth:
                    scopes.pop()
                depth += NESTING[text]
            index += 1

    @staticmethod
    def _make_absolute(module: Segments, segments: Segments) -> Segments:
        if segments[0] not in ("self", "super"):
            return segments
        parent_count = segments.count("super")
        relative = (segment for segment in segments if segment not in ("self", "super"))
        return (ROOT_MODULE, *module[: len(module) - parent_count], *relative)

    def _resolve_root_name(self, name: str) -> set[str]:
        """Returns the top-level modules that define `crate::name`: none if it belongs to another crate."""
        if (name,) in self.modules:
            return {name}
        if (name,) in self.items:
            return {ROOT_MODULE}
        imports = [reference for reference in self.references if not reference.module and reference.imported_name]
        if name == "*":
            names = {path[0] for path in self.items if len(path) == 1} | {each.imported_name for each in imports}
            return {module for each in names if each and each != "*" for module in self._resolve_root_name(each)}
        for reference in imports:
            target = reference.segments[reference.segments[0] == ROOT_MODULE :]
            is_glob_match = reference.imported_name == "*" and self._has_name(target[:-1], name)
            if reference.imported_name == name or is_glob_match:
                if target == (name,):
                    return {ROOT_MODULE}
                return {target[0]} if target[:1] in self.modules else set()
        return {ROOT_MODULE}  # An item that a macro in the root file generates.

    def _has_name(self, module: Segments, name: str) -> bool:
        is_imported = any(each.module == module and each.imported_name == name for each in self.references)
        return is_imported or (*module, name) in self.items

    def get_dependencies(self) -> dict[tuple[str, str], Reference]:
        """Maps each (importer, imported) pair of top-level modules to the first reference that connects them."""
        dependencies: dict[tuple[str, str], Reference] = {}
        for reference in self.references:
            first, *rest = reference.segments
            # A `use` in the root module is only a re-export, unless the root's own items use the name.
            if not reference.module and reference.imported_name not in (None, *self.root_identifiers):
                continue
            if first == ROOT_MODULE and rest:
                name = rest[0]
            elif not reference.module and (first,) in self.modules:
                name = first
            else:
                continue
            importer = reference.module[0] if reference.module else ROOT_MODULE
            for imported in sorted(self._resolve_root_name(name) - {importer}):
                dependencies.setdefault((importer, imported), reference)
        return dependencies
