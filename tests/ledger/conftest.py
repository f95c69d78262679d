from tests.support.edge import log
from tests.support.stores import connect, store, store_url

__all__ = ["connect", "log", "store", "store_url"]
