"""From an audit trail: learning a policy, and previewing a change to one."""
