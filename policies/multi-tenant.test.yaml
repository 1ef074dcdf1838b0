policy: multi-tenant.yaml
callers:
  anonymous: {roles: [admin]}
  member: {workspace_id: acme, user_id: mia, roles: [member]}
  editor: {workspace_id: acme, user_id: eli, roles: [editor]}
  admin: {workspace_id: acme, user_id: ada, roles: [admin]}
  neighbour: {workspace_id: globex, user_id: mia, roles: [member]}
tests:
  - {name: no workspace, as: anonymous, call: get_record, expect: deny, rule: signed-in}
  - name: an argument cannot name another workspace
    as: admin
    steps:
      - {call: get_record, args: {workspace_id: acme}, expect: allow}
      - {call: get_record, args: {workspace_id: globex}, expect: deny, rule: own-workspace}
  - name: files are kept apart
    as: editor
    steps:
      - {call: write_file, args: {path: /srv/files/acme/shared/plan.md}, expect: allow}
      - {call: write_file, args: {path: /srv/files/acme/users/eli/notes.md}, expect: allow}
      - {call: read_file, args: {path: /srv/files/acme/users/mia/notes.md}, expect: deny}
      - {call: read_file, args: {path: /srv/files/acme/shared/../../globex/shared/plan.md},
         expect: deny, rule: directories}
  - name: one busy user slows nobody else
    steps:
      - {as: member, call: get_record, times: 60, expect: allow}
      - {as: member, call: get_record, expect: deny, rule: user-calls}
      - {as: editor, call: get_record, expect: allow}
      - {as: neighbour, call: get_record, expect: allow}
  - name: a workspace's users share its credits
    steps:
      - {as: member, call: run_report, times: 60, expect: allow}
      - {as: editor, call: run_report, times: 60, expect: allow}
      - {as: admin, call: run_report, times: 60, expect: allow}
      - {wait: 1m}
      - {as: admin, call: run_report, times: 20, expect: allow}
      - {as: member, call: get_record, expect: deny, rule: daily-credits}
      - {as: neighbour, call: run_report, expect: allow}
  - name: two reports at a time
    as: member
    steps:
      - {call: run_report, times: 2, running: true, expect: allow}
      - {call: run_report, expect: deny, rule: workspace-reports}
      - {as: neighbour, call: run_report, expect: allow}
      - {finish: true}
      - {call: run_report, expect: allow}
matrix:
  calls: {list_records: {}, update_record: {id: 1}, delete_record: {id: 1}, drop_database: {}}
  allow:
    member: [list_records]
    neighbour: [list_records]
    editor: [list_records, update_record]
    admin: [list_records, update_record]
  ask:
    admin: [delete_record]
