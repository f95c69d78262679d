# yaml-language-server: $schema=policy.schema.json
# Serves every request that names no team and carries no team's API key.
# Add <team>.yaml beside this file, and start with: trimtab serve --policies DIR
# Every key is optional; docs/policy-reference.md lists them, and examples/ has three teams to copy.

extends: balanced   # off | lossless | balanced | aggressive
mode: enforce       # shadow: measure what would be saved, but send the original
