# An agent that may look at anything and change nothing.
#
# A tool counts as a read if its effect is declared `read`, here or in code. The names below are
# only a first guess: a tool that is declared to write stays denied, whatever it is called.
version: 1
default: deny

tools:
  "get_*": {effect: read}
  "list_*": {effect: read}
  "read_*": {effect: read}
  "search_*": {effect: read}
  "find_*": {effect: read}
  "describe_*": {effect: read}
  # get_or_create_user, find_and_replace
  "*_or_*": {effect: write}
  "*_and_*": {effect: write}

rules:
  - id: reads
    allow: "*"
    when: tool.effect == "read"
    hint: This agent can only read. Do not retry; tell the user what you would change.

limits:
  # Stops an agent that is stuck in a loop.
  - {id: reads-per-minute, rate: 600/minute}

capabilities:
  denied: [filesystem_write, database_write, process_spawn, network_socket]
