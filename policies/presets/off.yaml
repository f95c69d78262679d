# Changes no prompt. A request that does not fit the window is refused, so that the server cannot cut it silently.
own_tools: []
cache: {mark: off, lifetime: client}
tools: {max: off, slim: false}
results: {keep_last: off, compact: off}
history: {summary: off}
guard: {on_overflow: refuse}
notes: {enabled: false}
