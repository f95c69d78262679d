from tests.support.stores import connect, shared_redis, store, store_url

__all__ = ["connect", "shared_redis", "store", "store_url"]
