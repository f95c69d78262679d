"""One reader for each format of log. Whatever none of them recognises is searched for plain requests."""

from trimtab.traces.formats import (
    atif,
    claude_code,
    codex,
    gemini_cli,
    litellm,
    opencode,
    otel,
    pi,
    pi_transcript,
    qwen_code,
)

FORMATS = (
    claude_code.FORMAT,
    codex.FORMAT,
    gemini_cli.FORMAT,
    qwen_code.FORMAT,
    pi.FORMAT,
    opencode.FORMAT,
    litellm.FORMAT,
    otel.FORMAT,
    atif.FORMAT,
    pi_transcript.FORMAT,
)
