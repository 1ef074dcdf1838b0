policy: git.yaml
tests:
  - name: the history can be read
    steps:
      - {call: git_log, args: {repo_path: /srv/app}, expect: allow, rule: reads}
      - {call: git_diff, args: {repo_path: /srv/app, target: main}, expect: allow}
      - {call: git_show, args: {repo_path: /srv/app, revision: HEAD}, expect: allow}
  - name: an author's address is masked
    call: git_log
    args: {repo_path: /srv/app}
    returns: "Author: Ada <ada@example.com>"
    hides: [ada@example.com]
    expect: allow
  - name: staging and branching run
    steps:
      - {call: git_add, args: {files: [app.py, .env.example]}, expect: allow, rule: writes}
      - {call: git_create_branch, args: {branch_name: fix}, expect: allow}
  - name: a person is asked about the rest
    steps:
      - {call: git_commit, args: {message: Fix}, expect: ask, rule: confirm-changes}
      - {call: git_checkout, args: {branch_name: main}, expect: ask}
      - {call: git_reset, expect: ask}
  - name: credential files are neither staged nor shown
    steps:
      - {call: git_add, args: {files: [app.py, config/.env]}, expect: deny, rule: credentials}
      - {call: git_show, args: {revision: "HEAD:server.key"}, expect: deny, rule: credentials}
  - name: an option is no revision
    steps:
      - {call: git_diff, args: {target: --output=notes.txt}, expect: deny, rule: no-options}
      - {call: git_checkout, args: {branch_name: --force}, expect: deny, rule: no-options}
  - {name: a tool that the server adds later, call: git_push, expect: deny, rule: default}
  - name: a loop is stopped
    steps:
      - {call: git_status, times: 300, expect: allow}
      - {call: git_status, expect: deny, rule: calls-per-minute}
