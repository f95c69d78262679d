extends: clearing
history: {keep_last: 2}
