"""The lines chosen for an excerpt so far, and how they are written: under their headings, with each gap marked."""

from trimtab.rewrite.excerpt.lines import Lines
from trimtab.rewrite.excerpt.outline import TOP

# On a line of its own this costs one token. Three dots would be valid Python and YAML.
GAP = "…"
_GAP_CHARS = len(GAP) + 1


class Draft:
    def __init__(self, lines: Lines, parents: list[int], chars: int) -> None:
        self._lines, self._parents = lines, parents
        self.room = chars - len(GAP)  # it never grows
        self.kept: set[int] = set()

    def cost(self, index: int) -> int:
        """The characters of a line and of the headings that it still lacks, or 0 if there is no room for them."""
        chars = 0
        while index != TOP and index not in self.kept:
            chars += len(self._lines.stripped[index])
            if chars > self.room:
                return 0
            index = self._parents[index]
        return chars

    def add(self, index: int, must: bool = False) -> list[int]:
        """Keeps a line with all that it stands under, if they fit or it `must` stay. Returns the lines added."""
        added, room, whole = [], self.room, self._lines.whole
        while index != TOP and index not in self.kept and (must or room >= -_GAP_CHARS):
            # A line splits its gap in two, shortens it, or closes it.
            gaps = (index > 0 and index - 1 not in self.kept) + (index + 1 < len(whole) and index + 1 not in self.kept)
            room -= len(whole[index]) + 1 + (gaps - 1) * _GAP_CHARS
            self.kept.add(index)
            added.append(index)
            index = self._parents[index]
        if room < 0 and not must:
            self.kept.difference_update(added)
            return []
        self.room = room
        return added

    def written(self) -> str:
        """Empty if nothing is kept. Line numbers lose their padding."""
        lines, parts, following = self._lines, [], 0
        for index in sorted(self.kept):
            line = lines.whole[index]
            if index != following:
                parts += ["\n", GAP]
            if index != following or index not in lines.continued:
                parts.append("\n")
            parts.append(line if line == lines.bare[index] else line.lstrip(" "))
            following = index + 1
        if parts and following < len(lines.whole):
            parts += ["\n", GAP]
        return "".join(parts[1:])
