"""The policy folder, kept current while the proxy runs."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path

from trimtab.policy.keys import Settings
from trimtab.policy.listing import Listing, read_file, read_folder, team_name
from trimtab.policy.presets import SHIPPED
from trimtab.policy.problems import PolicyError
from trimtab.policy.resolve import Snapshot, resolve
from trimtab.policy.teams import Teams

SETTLE_SECONDS = 0.1


class PolicyFolder:
    """With no path, the only team is the `default.yaml` that ships with the package."""

    def __init__(self, path: Path | None, forced: Settings | None = None) -> None:
        self.path, self._forced = path, forced
        self._lock = threading.Lock()
        self._snapshot = resolve(self._read(), Snapshot())
        if errors := self._snapshot.errors:
            raise PolicyError(problem for error in errors.values() for problem in error.problems)
        self.teams = self._teams()
        self.problems: Mapping[str, str] = {}

    def _teams(self) -> Teams:
        return self._snapshot.teams.forcing(self._forced) if self._forced else self._snapshot.teams

    def refresh(self) -> bool:
        """Applies what changed on disk, and says whether anything did. Blocks: call it in a thread."""
        with self._lock:
            before = (self._snapshot, self.problems)
            try:
                self._reload()
                self.problems = {name: str(error) for name, error in self._snapshot.errors.items()}
            except PolicyError as error:
                self.problems = dict.fromkeys(self.teams.names, str(error))
            return (self._snapshot, self.problems) != before

    def _reload(self) -> None:
        # Contents are compared, since times and sizes miss quick edits and swapped links.
        first, known = self._read(), self._snapshot.listing
        if first == known:
            return
        # Editors empty or rename a file before they write it, so a change counts once it holds still.
        time.sleep(SETTLE_SECONDS)
        second = self._read()
        moving = {team_name(path) for path in first | second if first.get(path) != second.get(path)}
        settled = {path: data for path, data in second.items() if team_name(path) not in moving}
        settled |= {path: data for path, data in known.items() if team_name(path) in moving}
        if settled != known:
            self._snapshot = resolve(settled, self._snapshot)
            self.teams = self._teams()

    def _read(self) -> Listing:
        if self.path is None:
            return {SHIPPED / "default.yaml": read_file(SHIPPED / "default.yaml")}
        return read_folder(self.path)
