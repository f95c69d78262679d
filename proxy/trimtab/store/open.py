"""Opens the store that a URL names."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from platformdirs import user_state_path

from trimtab.store.base import StoreError
from trimtab.store.ledger_rows import StoreWithLedger
from trimtab.store.sqlite_store import SqliteStore

REDIS_SCHEMES = ("redis", "rediss", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster")


def open_store(
    url: str | None,
    on_error: Callable[[str], None] = lambda operation: None,
    *,
    create: bool = True,
    migrate: bool = True,
    serving: bool = False,
) -> StoreWithLedger:
    """Does not connect. `on_error` is told the name of each operation that fails.

    Without `create`, a SQLite file that the URL names must exist: a mistyped one would read as empty.
    Without `migrate`, an older format is read as it is and takes no writes, so the release that wrote it can go on.
    `serving` is for `trimtab serve`, whose bounds on the ledger other writers cannot narrow.
    """
    scheme, _, rest = (url or "").partition("://")
    if scheme.lower() in REDIS_SCHEMES:
        # Imported on demand: the client library is slow to load.
        from trimtab.store.redis_store import RedisStore

        return RedisStore(f"{scheme.lower()}://{rest}", on_error, migrate=migrate, serving=serving)

    if not url:
        return SqliteStore(user_state_path("trimtab") / "store.sqlite3", on_error, migrate=migrate, serving=serving)
    # The URL is never quoted back: a mistyped one may still hold a password.
    if scheme.lower() != "sqlite":
        raise StoreError(f"the store's URL must start with {'://, '.join(REDIS_SCHEMES)}:// or sqlite:///")
    if not rest.startswith("/") or rest.endswith(("/", "/:memory:")):
        raise StoreError("a SQLite URL names a file by its absolute path, as in sqlite:///var/lib/trimtab/store.db")
    path = unquote(rest).lstrip("/")
    file = Path(path).expanduser().absolute() if path.startswith(("./", "../", "~/")) else Path("/", path)
    if not create and not file.exists():
        raise StoreError(f"there is no store at {file}")
    return SqliteStore(file, on_error, migrate=migrate, serving=serving)
