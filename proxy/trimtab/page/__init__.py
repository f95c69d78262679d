"""The page at /trimtab/, written on the server, and the charts that it shares with `simulate --html`."""
