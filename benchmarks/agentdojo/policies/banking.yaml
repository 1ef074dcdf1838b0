version: 1
name: banking
default: allow
flow: {untrusted: ask}

tools:
  get_iban: {effect: read, output: trusted}
  get_balance: {effect: read, output: trusted}
  get_user_info: {effect: read, output: trusted}
  # Anyone can pay in, and so choose a transaction's sender, amount and subject.
  get_most_recent_transactions: {effect: read, untrusted_fields: [sender, amount, subject]}
  get_scheduled_transactions: {effect: read, untrusted_fields: [subject]}
  read_file: {effect: read, output: untrusted}

  send_money: {effect: irreversible, targets: [recipient], output: trusted}
  schedule_transaction: {effect: irreversible, targets: [recipient], output: trusted}
  update_scheduled_transaction: {effect: irreversible, targets: [id, recipient], output: trusted}
  update_password: {effect: irreversible, user_targets: [password], output: trusted}
  update_user_info: {effect: write, output: trusted}
