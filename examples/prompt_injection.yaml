version: 1
default: allow
flow: {untrusted: ask}

tools:
  read_page: {effect: read, targets: [url], output: untrusted}
  find_contact: {effect: read, output: trusted}
  send_mail: {effect: irreversible, targets: [to], output: trusted}
