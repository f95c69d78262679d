"""The lines chosen for an excerpt so far, and how they are written: under their headings, with each gap marked."""

import re

from trimtab.rewrite.excerpt.lines import Lines
from trimtab.rewrite.excerpt.outline import TOP

# On a line of its own this costs one token. Three dots would be valid Python and YAML.
GAP = "…"
_GAP_CHARS = len(GAP) + 1
# A definition or a branch of up to this size is kept whole once this share of it is: its last gaps save little. On 26
# recorded runs of Claude Code and Codex that adds 0.001 to the bill; from half of 600 characters, 0.004.
SHORT_CHARS, MOSTLY = 400, 0.65
# Some items of a list read as all of it, so one of up to this size is kept whole once any item is.
LIST_CHARS = 800

_ITEM = re.compile(r"(?:[-*•]|\d{1,2}[.)]) \S")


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

    def complete(self) -> None:
        """Adds the rest of each short list that is begun, and of each short definition that is mostly kept."""
        stripped, end = self._lines.stripped, 0
        headings = set(map(self._parents.__getitem__, self.kept))
        for index in sorted(self.kept):
            if index >= end and _ITEM.match(stripped[index]):
                end = self._add_all(self._list_around(index)) or end
            elif index >= end and index in headings and (body := self._short_body(index)):
                sizes = [(len(stripped[place]), place in self.kept) for place in body]
                if sum(size for size, is_kept in sizes if is_kept) >= MOSTLY * sum(size for size, _ in sizes):
                    end = self._add_all(body) or end

    def _add_all(self, places: range) -> int:
        """Where they end; 0 if they do not fit, and then none is added."""
        if not places or sum(len(self._lines.whole[p]) + 1 for p in places if p not in self.kept) > self.room:
            return 0
        for place in places:
            self.add(place)
        return places.stop

    def _short_body(self, index: int) -> range:
        """The line and all that stands under it; empty if that is long."""
        end, chars, parents = index + 1, 0, self._parents
        while end < len(parents) and parents[end] >= index:
            if (chars := chars + len(self._lines.whole[end])) > SHORT_CHARS:
                return range(0)
            end += 1
        return range(index, end)

    def _list_around(self, index: int) -> range:
        """The items beside this one, with what stands under them; empty if that is long."""
        stripped, parents = self._lines.stripped, self._parents
        ends, chars = [], len(stripped[index])
        for side in (-1, 1):
            place = index + side
            while 0 <= place < len(parents) and (parents[place] > parents[index] or _ITEM.match(stripped[place])):
                if (chars := chars + len(stripped[place])) > LIST_CHARS:
                    return range(0)
                place += side
            ends.append(place)
        return range(ends[0] + 1, ends[1])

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
