"""What a provider caches, charges and allows. Nothing outside this package multiplies by a price.

The rules follow the providers' documents, and were tested against stand-ins alone. These are not modelled, and show
only in the reported usage, which then stops further breaks:

- Anthropic drops the messages' cache when `tool_choice` or the thinking settings change, and may clear results itself
  under `context_management`.
- OpenAI misses more under a high rate. `prompt_cache_key` passes through, and none is added.
- DeepSeek serves only whole entries, so a break can cost more than `prefix` forecasts.

That a long prompt's higher rate applies to the whole request has not been checked against a bill.
"""
