"""The fold's stages, one a file. `fold.STAGES` gives their order."""
