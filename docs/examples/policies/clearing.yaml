cache: {breaks: always}
results: {keep_last: 2, digest_share: 0.05}
