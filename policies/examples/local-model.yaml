# yaml-language-server: $schema=../policy.schema.json
# A small model on a local Ollama, where the window is the limit and cached tokens cost next to nothing.
extends: aggressive

cache:
  read_price: 0      # so little but the window justifies breaking the cache

tools:
  max: 12            # schemas would otherwise fill much of a small window

guard:
  reserve: 1k        # room for the reply
  on_overflow: fit

notes:
  top: 2
  max_tokens: 600

models:
  "qwen*":
    guard: {on_overflow: grow}   # on /api/chat, raise num_ctx before cutting; this needs more memory
  "smollm*":
    own_tools: []                # offer a very small model no extra tools
