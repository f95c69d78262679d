"""What all requests of one engine share. Nothing here is global, so two proxies can live in one process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from trimtab.conversation.memos import Caches
from trimtab.engine.backend import Backend
from trimtab.engine.chores import Chores
from trimtab.engine.journal.storage import Journals
from trimtab.notes.notebook import Notebook
from trimtab.rewrite.facts import Strategy
from trimtab.rewrite.strategy import when_it_pays
from trimtab.store.base import Store
from trimtab.store.read_only import read_only


@dataclass(frozen=True, slots=True)
class Engine:
    store: Store
    notebook: Notebook
    backend: Callable[[str | None], Backend]  # by a policy's `upstream`
    chores: Chores = field(default_factory=Chores)
    caches: Caches = field(default_factory=Caches)
    strategy: Strategy = when_it_pays
    clock: Callable[[], float] = time.time
    writes_journals: bool = True

    @property
    def journals(self) -> Journals:
        return Journals.within(self.caches, self.writes_journals)

    def in_shadow(self) -> "Engine":
        """The same engine for a request that goes on as it came. It asks no model, and stores only the journal."""
        return replace(self, store=read_only(self.store), backend=lambda url: self.backend(url).dry())

    def dry(self) -> "Engine":
        """The same engine for a request that does not go on at all. It stores nothing."""
        return replace(self.in_shadow(), writes_journals=False)
