"""Text that sets apart the ways in which tokenizers split words."""

import random

PROSE = "It's 3:45pm; they'LL pay $1,234,567.89 (or €20²) for 12345678 items.\r\n\r\n  Don't   stop!\t\n"
CODE = 'def f(x_1):\n    return {"a/b": [10,  200], "path": "/usr/lib\\n"}  # <= ~ok^|\n\n\nclass HTTPServer2: ...\n'
SCRIPTS = "Größe naïve é Привет, мир! 你好，世界。 مرحبا ١٢٣٤ नमस्ते 👩‍👩‍👧 ½ \u00a0x\u2028"
SPECIALS = "<|im_start|>user\n hi <|endoftext|><|im_end|> <|im_ <reponame>\x00\x04\x1b[0m"


def mixed(length, seed=0):
    """Scraps of all of the above, in a random order."""
    source, chooser, text = PROSE + CODE + SCRIPTS + SPECIALS, random.Random(seed), ""
    while len(text) < length:
        start = chooser.randrange(len(source))
        text += source[start : start + chooser.randint(1, 16)]
    return text
