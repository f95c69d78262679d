"""What one policy file says, checked against the schema, before `extends` is followed."""

import hashlib
import re
from dataclasses import dataclass, field

from trimtab.policy.document import Node, Scalar, Table, decode, parse
from trimtab.policy.keys import ACCESS_KEYS, API_KEYS, KEYS, SECTIONS, KeyPath, Settings, keys_in
from trimtab.policy.problems import Mistake, PolicyError, Problem, nearest, quote
from trimtab.policy.values import read_value

FILE_KEYS = ("extends", "models")
MAX_MODELS = 256
MAX_PROBLEMS = 50


@dataclass
class Source:
    file: str
    extends: str = "balanced"
    settings: dict[KeyPath, object] = field(default_factory=dict)
    models: dict[str, Settings] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def error(self, message: str, *paths: KeyPath) -> PolicyError:
        """An error on the line of the first of these keys that the file sets."""
        line = next((self.lines[path] for path in paths if path in self.lines), 1)
        return PolicyError([Problem(self.file, line, message)])


def read_source(file: str, data: bytes) -> Source:
    """Raises PolicyError with every problem in the file."""
    reader = _Reader(Source(file))
    try:
        reader.read(parse(data))
    except Mistake as mistake:
        reader.problems.append(Problem(file, mistake.line, mistake.message))
    if reader.problems:
        raise PolicyError(reader.problems)
    return reader.source


def hash_key(api_key: str) -> str:
    return hashlib.sha256(api_key.encode(errors="surrogatepass")).hexdigest()


def claimed_keys(data: bytes) -> frozenset[str]:
    """Hashes that a broken file seems to list, and those of keys that it lists unhashed by mistake."""
    claimed: set[str] = set()
    in_list = False
    for line in decode(data).split("\n"):
        line = line.partition("#")[0].rstrip()
        claimed.update(re.findall(r"[0-9a-f]{64}", line.lower()))
        in_list = bool(re.search(r"\b(api|viewer)_key", line)) or (in_list and line[:1] in ("", " ", "\t", "-"))
        if in_list:
            claimed.update(map(hash_key, re.findall(r"[^\s\[\],:\"']+", line)))
    return frozenset(claimed)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.problems: list[Problem] = []

    def read(self, root: Node) -> None:
        for key, node in self._entries(root, ()):
            self.source.lines[(key.text,)] = key.line
            if key.text == "extends":
                self._extends(node)
            elif key.text == "models":
                self._models(node)
            elif key.text != "$schema":
                self._setting(key, node, (), (), self.source.settings)

    def _note(self, line: int, path: KeyPath, message: str) -> None:
        if len(self.problems) == MAX_PROBLEMS:
            raise Mistake(line, f"stopped here, after {MAX_PROBLEMS} problems")
        self.problems.append(Problem(self.source.file, line, f"{'.'.join(path)}: {message}" if path else message))

    def _entries(self, node: Node, path: KeyPath) -> tuple[tuple[Scalar, Node], ...]:
        if isinstance(node, Table):
            return node.entries
        if not (isinstance(node, Scalar) and node.null):
            names = ", ".join(key.path[-1] for key in keys_in(path[-1:]))
            hint = f" for any of: {names}" if path and names else ", with a space after each colon"
            self._note(node.line, path, f"expected `key: value` pairs{hint}")
        return ()

    def _extends(self, node: Node) -> None:
        if isinstance(node, Scalar) and node.text and not node.null:
            self.source.extends = node.text
        else:
            self._note(node.line, ("extends",), "expected the name of one preset, or of another file in the folder")

    def _models(self, node: Node) -> None:
        entries = self._entries(node, ("models",))
        if len(entries) > MAX_MODELS:
            raise Mistake(node.line, f"models: more than {MAX_MODELS} entries; let a glob cover several models")
        for glob, overrides in entries:
            settings: dict[KeyPath, object] = {}
            place = ("models", glob.text)
            self.source.lines[place] = glob.line
            if (glob.text,) in SECTIONS or not glob.text:
                self._note(glob.line, ("models",), 'expected a model name or a glob here, such as "qwen*"')
                continue
            for key, value in self._entries(overrides, place):
                if (key.text,) in ACCESS_KEYS or key.text in FILE_KEYS:
                    self._note(key.line, place, f"`{key.text}` is for the whole team: move it to the top level")
                else:
                    self._setting(key, value, place, (), settings)
            self.source.models[glob.text] = settings

    def _setting(self, key: Scalar, node: Node, place: KeyPath, section: KeyPath, into: dict[KeyPath, object]) -> None:
        path = (*section, key.text)
        self.source.lines[place + path] = key.line
        if path not in KEYS:
            self._note(key.line, place + section, _unknown(key.text, section))
        elif path in SECTIONS:
            for inner_key, inner_node in self._entries(node, place + path):
                self._setting(inner_key, inner_node, place, path, into)
        elif path == API_KEYS and isinstance(node, Scalar) and (node.null or not node.text.strip(", \n")):
            # An unset template variable or a cut file must not open a team.
            self._note(key.line, path, "has no value: list the hashes, or write [] for a team that needs no key")
        else:
            try:
                into[path] = read_value(node, KEYS[path].type)
            except Mistake as mistake:
                self._note(mistake.line, place + path, mistake.message)


def _unknown(name: str, section: KeyPath) -> str:
    here = [key.path[-1] for key in keys_in(section)] + ([] if section else list(FILE_KEYS))
    name, colon, _ = name.partition(":")
    unknown = f"unknown key {quote(name)}"
    if colon and name in here:
        return f"put a space after the colon of `{name}:`"
    if len(dotted := tuple(name.split("."))) > 1 and dotted in KEYS:
        return f"{unknown}; write it as `{dotted[0]}: {{{dotted[1]}: ...}}`"
    if homes := [path[:-1] for path in (*KEYS, *zip(FILE_KEYS)) if path[-1] == name and path[:-1] != section]:
        places = " or ".join(f"under `{home[0]}`" if home else "at the top level" for home in homes)
        return f"{unknown}; it belongs {places}"
    if close := nearest(name, here):
        return f"{unknown}; did you mean `{close}`?"
    elsewhere = {path[-1]: ".".join(path) for path in KEYS}
    if not section and (close := nearest(name, elsewhere)):
        return f"{unknown}; did you mean `{elsewhere[close]}`?"
    return f"{unknown}; the keys here are {', '.join(here)}"
