"""Compaction on arrival: what a result or a tool looks like the first time that the model sees it.

Lossless means that the data can be read back: every value, its type, each number's spelling, and duplicate keys. Blank
space between values, the choice of escapes and the order of keys within a table's row are not kept.
"""
