"""One reader for each format of log. Whatever none of them recognises is searched for plain requests."""

from trimtab.traces.formats import atif, claude_code, codex, litellm, opencode, otel, pi

FORMATS = (claude_code.FORMAT, codex.FORMAT, pi.FORMAT, opencode.FORMAT, litellm.FORMAT, otel.FORMAT, atif.FORMAT)
