version: 1
roles: {support: {}, manager: {inherits: [support]}}
rules:
  - {id: refunds, allow: refund, roles: [support]}
  - {id: large-refunds, ask: refund, when: args.amount > 100, approvers: [manager]}
