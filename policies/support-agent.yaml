# A customer support agent. It reads tickets, which anyone can write, and it can spend money, so
# flow control is on: callers need a user id and a session id, and the host passes what the user
# says to `guard.trust`.
version: 1
default: deny

roles:
  viewer: {}
  support: {inherits: [viewer]}
  manager: {inherits: [support]}

tools:
  get_order: {effect: read, output: trusted}
  get_customer: {effect: read, output: trusted, private: true}
  search_help: {effect: read, output: trusted}
  read_ticket: {effect: read, output: untrusted}
  reply_to_ticket: {effect: irreversible, output: trusted, targets: [ticket_id]}
  send_email: {effect: irreversible, output: trusted, targets: [to]}
  refund: {effect: irreversible, output: trusted, risk: high, targets: [order_id], once: [order_id]}

rules:
  - id: look-up
    allow: [get_order, get_customer, search_help, read_ticket]
    roles: [viewer]
  - id: answer
    allow: [reply_to_ticket, send_email]
    roles: [support]
  - id: refunds
    allow: refund
    roles: [support]
    when: args.amount > 0 && args.amount <= 1000
    hint: A refund is more than 0 and at most 1000. Hand a larger one to a person.
  - id: large-refunds
    ask: refund
    when: args.amount > 100
    approvers: [manager]

limits:
  - {id: calls, rate: 300/hour, per: [user]}
  - {id: mail, tools: send_email, rate: 20/hour, per: [user]}
  - {id: refunded, tools: refund, budget: 2000, of: args.amount, every: day}

arguments: {unknown: block}
flow: {untrusted: ask}
