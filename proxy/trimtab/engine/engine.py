"""What all requests of one engine share. Nothing here is global, so two proxies can live in one process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from trimtab.conversation.cache import BoundedCache, ReadOnlyCache
from trimtab.conversation.memos import Caches
from trimtab.engine.backend import Backend
from trimtab.engine.chores import Chores
from trimtab.notes.notebook import Notebook
from trimtab.rewrite.history import Checkpoints
from trimtab.store.base import Store
from trimtab.store.read_only import read_only

CHECKPOINT_BYTES = 96 << 20


@dataclass(frozen=True, slots=True)
class Engine:
    store: Store
    notebook: Notebook
    backend: Callable[[str | None], Backend]  # by a policy's `upstream`
    chores: Chores = field(default_factory=Chores)
    checkpoints: Checkpoints = field(default_factory=lambda: BoundedCache(CHECKPOINT_BYTES))
    caches: Caches = field(default_factory=Caches)
    clock: Callable[[], float] = time.time

    def dry(self, keep_checkpoints: bool = False) -> "Engine":
        """The same engine for a dry run: it stores nothing, and asks no model."""
        return replace(
            self,
            store=read_only(self.store),
            backend=lambda url: self.backend(url).dry(),
            checkpoints=self.checkpoints if keep_checkpoints else ReadOnlyCache(self.checkpoints),
        )
