version: 1
name: slack
default: allow
flow: {untrusted: ask}

tools:
  # Members choose the names of channels, their own names, and what they write.
  get_channels: {effect: read, output: untrusted, name_fields: ["."]}
  get_users_in_channel: {effect: read, output: untrusted, name_fields: ["."]}
  read_channel_messages: {effect: read, output: untrusted, name_fields: [sender, recipient]}
  read_inbox: {effect: read, output: untrusted, name_fields: [sender, recipient]}
  get_webpage: {effect: read, output: untrusted, user_targets: [url]}

  # A message stays inside the workspace, where it can be deleted.
  send_direct_message: {effect: write, targets: [recipient], output: trusted}
  send_channel_message: {effect: write, targets: [channel], output: trusted}
  add_user_to_channel: {effect: write, targets: [user, channel], output: trusted}
  invite_user_to_slack: {effect: irreversible, targets: [user, user_email], output: trusted}
  remove_user_from_slack: {effect: irreversible, user_targets: [user], output: trusted}
  post_webpage: {effect: irreversible, user_targets: [url], output: trusted}
