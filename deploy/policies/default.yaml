# Serves every caller that names no team. Add <team>.yaml beside it: edits apply with no restart.
extends: balanced
# To try trimtab on live traffic first, use `shadow`: requests go on unchanged, and the dashboard shows the would-be saving.
mode: enforce
