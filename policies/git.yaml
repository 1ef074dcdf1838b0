# For the git MCP server:
#
#   airlock proxy --policy git.yaml -- uvx mcp-server-git --repository FOLDER
#
# The agent may read the history, stage files and make branches. A person is asked before a commit,
# a checkout or a reset. The server's --repository keeps it to one repository.
version: 1

tools:
  git_status: &reads {effect: read}
  "git_diff*": *reads
  git_log: *reads
  git_show: *reads
  git_branch: *reads
  git_add: {effect: write, idempotent: true, targets: [files]}
  git_create_branch: {effect: write, targets: [branch_name]}
  git_checkout: {effect: write, targets: [branch_name]}
  git_commit: {effect: write}
  git_reset: {effect: irreversible} # what was staged and then edited again is lost

rules:
  - id: reads
    allow: [git_status, git_diff, git_diff_staged, git_diff_unstaged, git_log, git_show, git_branch]
  - id: writes
    allow: [git_add, git_create_branch, git_checkout, git_commit, git_reset]
  - id: confirm-changes
    ask: [git_checkout, git_commit, git_reset]
  # Only by name: staging a folder takes whatever .gitignore lets through.
  - id: credentials
    deny: [git_add, git_show]
    when: >-
      (tool.name == "git_add" ? args.files : [args.revision]).exists(name,
        name.matches(r"(?i)(^|[/\\:])(\.env(\.(local|prod\w*))?|id_(rsa|ecdsa|ed25519)|[^/\\]*\.(pem|key|p12))$"))
    hint: That file holds credentials. Leave it out.
  # Older versions of the server hand these to git, which takes them for options.
  - id: no-options
    deny: [git_diff, git_show, git_checkout]
    when: >-
      (tool.name == "git_diff" ? args.target : tool.name == "git_show" ? args.revision
        : args.branch_name).startsWith("-")
    hint: Give a branch, tag or commit, not an option.

limits:
  - {id: calls-per-minute, tools: "*", rate: 300/minute}
