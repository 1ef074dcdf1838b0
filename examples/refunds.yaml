version: 1
rules:
  - {id: refunds, allow: refund}
  - {id: large-refunds, ask: refund, when: args.amount > 100}
