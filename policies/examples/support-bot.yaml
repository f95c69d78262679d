# yaml-language-server: $schema=../policy.schema.json
# A support bot with many tools, of which one conversation needs a few.
extends: balanced

mode: shadow         # measure on live traffic first, then change this to enforce

tools:
  max: 20
  always: ["transfer_to_*", "get_customer*"]   # never pruned
  never: ["admin_*"]                           # not offered, unless tool_choice names one

own_tools: [recall, find_tools, remember]      # find_tools lets the model ask for a pruned tool

results:
  never_clear: ["get_customer*"]               # every later answer depends on who is asking

notes:
  share: user        # what is remembered follows X-Trimtab-User into the next conversation
