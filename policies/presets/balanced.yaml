# Compacts results on arrival, and clears stale ones or prunes tools when that pays.
# It sets nothing, because it is the default of every key: see docs/policy-reference.md.
