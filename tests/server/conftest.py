from tests.support.edge import log

__all__ = ["log"]
