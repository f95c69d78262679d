# Clears results sooner and keeps less of them. The model has to fetch more back.
results: {digest_share: 0.3, min_age: 1}
