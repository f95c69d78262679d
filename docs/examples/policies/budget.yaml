budget: {max_tokens: 8k}
