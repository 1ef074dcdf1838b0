# One service for many customers. Each is a workspace, with its own data, files and allowances.
# The host sets the workspace and the user from its own sign-in; a model's arguments never do.
version: 1
default: deny

roles:
  member: {}
  editor: {inherits: [member]}
  admin: {inherits: [editor]}

tools:
  "get_*": {effect: read}
  "list_*": {effect: read}
  "search_*": {effect: read}
  "delete_*": {effect: irreversible}
  read_file: {effect: read, paths: {path: read}}
  write_file: {effect: write, paths: {path: write}}
  run_report: {effect: read, cost: 25}

rules:
  - id: signed-in
    deny: "*"
    when: caller.workspace_id == null || caller.user_id == null
    hint: Do not retry. The caller must be signed in to a workspace.
  - id: own-workspace
    deny: "*"
    when: has(args.workspace_id) && string(args.workspace_id) != caller.workspace_id
    hint: Use only the caller's own workspace.
  - id: read
    allow: ["get_*", "list_*", "search_*", read_file, run_report]
    roles: [member]
  - id: edit
    allow: ["create_*", "update_*", write_file]
    roles: [editor]
  - id: delete
    allow: "delete_*"
    roles: [admin]
  - id: confirm-deletion
    ask: "delete_*"

limits:
  - {id: user-calls, rate: 60/minute, per: [user]}
  - {id: daily-credits, budget: 5000, every: day, per: [workspace]}
  - {id: workspace-reports, tools: run_report, concurrent: 2, per: [workspace]}

directories:
  - {path: "/srv/files/{workspace_id}/shared", read: [member], write: [editor]}
  - {path: "/srv/files/{workspace_id}/users/{user_id}", read: [member], write: [editor]}
