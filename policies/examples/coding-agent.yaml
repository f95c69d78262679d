# yaml-language-server: $schema=../policy.schema.json
# A coding agent on a hosted API. Its base URL is http://127.0.0.1:11435/t/coding-agent/v1
extends: balanced

upstream: https://api.openai.com/v1   # the agent's own API key is passed on

# With hashes here, only those keys reach the team:  printf %s "$KEY" | sha256sum
api_keys_sha256: []

cache:
  read_price: 0.1    # from the price list: a cached input token, over a plain one
  write_price: 1     # 1.25 where writing the cache costs extra

results:
  never_clear: [load_skill, "todo*"]   # these results are instructions, and don't go stale

guard:
  window: 128,000    # spares one refused request, which would reveal it; 128k would be 131,072

models:
  "gpt-4o*":
    cache: {read_price: 0.5}
