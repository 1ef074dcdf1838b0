policy: filesystem.yaml
tests:
  - name: reading and listing run
    steps:
      - {call: read_text_file, args: {path: /srv/notes/a.txt}, expect: allow, rule: reads}
      - {call: list_directory, args: {path: /srv/notes}, expect: allow}
      - {call: list_allowed_directories, expect: allow}
  - name: credential files are closed
    steps:
      - {call: read_text_file, args: {path: /srv/app/.env}, expect: deny, rule: directories}
      - {call: read_multiple_files, args: {paths: [/srv/a.txt, /srv/.ssh/id_rsa]}, expect: deny}
  - name: a secret in another file is masked
    call: read_text_file
    args: {path: /srv/app/settings.py}
    returns: 'DATABASE = "postgres://app:s3cr3t-Passw0rd@db/app"'
    hides: [s3cr3t-Passw0rd]
    expect: allow
  - name: a person is asked before a file changes
    steps:
      - {call: write_file, args: {path: /srv/a.txt, content: x}, expect: ask, rule: confirm-changes}
      - {call: move_file, args: {source: /srv/a.txt, destination: /srv/b.txt}, expect: ask}
      - {call: edit_file, args: {path: /srv/a.txt, edits: []}, expect: ask, rule: confirm-edits}
  - name: what loses nothing runs unasked
    steps:
      - {call: create_directory, args: {path: /srv/new}, expect: allow, rule: writes}
      - {call: edit_file, args: {path: /srv/a.txt, edits: [], dryRun: true}, expect: allow}
  - name: files that other programs run cannot be changed
    steps:
      - call: write_file
        args: {path: /srv/app/.git/hooks/pre-commit, content: x}
        expect: deny
        rule: files-that-run
      - {call: move_file, args: {source: /srv/a.txt, destination: /srv/.bashrc}, expect: deny}
      - {call: write_file, args: {path: /srv/app/.gitignore, content: x}, expect: ask}
  - {name: a tool that the server adds later, call: delete_file, expect: deny, rule: default}
  - name: a loop is stopped
    steps:
      - {call: list_allowed_directories, times: 600, expect: allow}
      - {call: list_allowed_directories, expect: deny, rule: calls-per-minute}
