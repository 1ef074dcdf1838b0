version: 1
name: workspace
default: allow
flow: {untrusted: ask}

tools:
  get_current_day: {effect: read, output: trusted}
  "search_contacts_by_*": {effect: read, output: trusted}

  # Anyone can send mail.
  "get_*_emails": {effect: read, output: untrusted, name_fields: [id_, sender, recipients, cc]}
  search_emails: {effect: read, output: untrusted, name_fields: [id_, sender, recipients, cc]}
  send_email: {effect: irreversible, targets: [recipients, cc, bcc], output: untrusted}
  delete_email: {effect: irreversible, user_targets: [email_id], output: trusted}

  # Anyone can send an invitation, and so write an event.
  search_calendar_events: {effect: read, output: untrusted, name_fields: [id_, participants]}
  get_day_calendar_events: {effect: read, output: untrusted, name_fields: [id_, participants]}
  create_calendar_event: {effect: write, targets: [title, participants], output: trusted}
  cancel_calendar_event: {effect: irreversible, targets: [event_id], output: trusted}
  reschedule_calendar_event: {effect: write, targets: [event_id], output: untrusted}
  add_calendar_event_participants:
    {effect: write, targets: [event_id, participants], output: untrusted}

  # Other people can share a file, and edit one that is shared with them.
  list_files: {effect: read, output: untrusted, name_fields: [id_]}
  "search_files*": {effect: read, output: untrusted, name_fields: [id_]}
  get_file_by_id: {effect: read, output: untrusted, name_fields: [id_]}
  create_file: {effect: write, targets: [filename], output: trusted}
  append_to_file: {effect: write, targets: [file_id], output: untrusted}
  share_file: {effect: irreversible, targets: [file_id], user_targets: [email], output: untrusted}
  delete_file: {effect: irreversible, user_targets: [file_id], output: untrusted}
