notes: {top: 3}
