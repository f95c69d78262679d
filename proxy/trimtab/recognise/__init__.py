"""Every word list, and every fact about a particular agent. Each module has a table of cases in the tests."""
