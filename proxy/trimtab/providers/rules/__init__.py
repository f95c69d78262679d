"""The cache rules, one a file."""

from collections.abc import Mapping

from trimtab.providers.rules.base import CacheRule
from trimtab.providers.rules.marks import Marks
from trimtab.providers.rules.message_ends import MessageEnds
from trimtab.providers.rules.none import NoCache
from trimtab.providers.rules.prefix import Prefix

_ALL: tuple[CacheRule, ...] = (Marks(), MessageEnds(), Prefix(), NoCache())
RULES: Mapping[str, CacheRule] = {rule.name: rule for rule in _ALL}
