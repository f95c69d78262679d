from tests.support.edge import log
from tests.support.stores import connect, shared_redis, store, store_url

__all__ = ["connect", "log", "shared_redis", "store", "store_url"]
