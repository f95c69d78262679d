# Says the same in fewer tokens, uses the provider's cache well, and cuts only when the window forces it.
tools: {max: off}
results: {keep_last: off, compact: lossless}
