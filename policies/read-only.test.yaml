policy: read-only.yaml
callers:
  anyone: {}
tests:
  - {name: a write is denied, call: delete_order, args: {id: 7}, expect: deny, rule: default}
  - {name: a write that is named like a read is denied, call: get_or_create_user, expect: deny}
  - name: secrets and personal data are masked
    call: get_customer
    returns: {email: ada@example.org, password: correct horse}
    hides: [ada@example.org, correct horse]
    expect: allow
  - name: a loop is stopped, for a minute
    steps:
      - {call: get_order, times: 600, expect: allow}
      - {call: list_orders, expect: deny, rule: reads-per-minute}
      - {wait: 1m}
      - {call: list_orders, expect: allow}
matrix:
  calls: {get_order: {}, search_mail: {}, read_file: {}, write_file: {}, find_and_replace: {}}
  allow: {anyone: [get_order, search_mail, read_file]}
