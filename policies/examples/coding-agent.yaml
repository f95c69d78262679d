# yaml-language-server: $schema=../policy.schema.json
# A coding agent on a hosted API. Its base URL is http://127.0.0.1:11435/t/coding-agent/v1
extends: balanced

upstream: https://api.openai.com/v1   # the agent's own API key is passed on

# With hashes here, only those keys reach the team:  printf %s "$KEY" | sha256sum
api_keys_sha256: []

results:
  instructions: ["runbooks/*.md"]   # files and tools of your own whose text is rules, and is never cleared

guard:
  window: 128,000    # spares one refused request, which would reveal it; 128k would be 131,072

models:
  "prod-chat":       # an alias hides the model, so its cache and prices must be stated
    cache: {rule: message_ends, read_price: 0.1, write_price: 1.25}
    prices: {input: 5, output: 30}
