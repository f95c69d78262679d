extends: aggressive
cache: {breaks: always}
results: {keep_last: 2}
