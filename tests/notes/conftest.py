from tests.support.stores import any_store, connect, store, store_url

__all__ = ["any_store", "connect", "store", "store_url"]
