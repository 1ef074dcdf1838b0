# A coding agent at work in one project, under `airlock hook claude-code` or `airlock acp`.
#
# It may read and edit the project, look around and run the tests. What destroys work, reveals
# credentials or changes the agent's own rules is denied. A person is asked about the rest.
version: 1
default: ask

tools:
  # The project's own files are trusted. Pages from the web and MCP tools are not.
  Read: {effect: read, output: trusted, paths: {file_path: read}}
  Grep: {effect: read, output: trusted, paths: {path: read}}
  Glob: {effect: read, output: trusted, paths: {path: list}}
  Write: &writes {effect: write, output: trusted, paths: {file_path: write}, targets: [file_path]}
  Edit: *writes
  MultiEdit: *writes
  Delete: *writes
  Move: *writes
  NotebookEdit:
    {effect: write, output: trusted, paths: {notebook_path: write}, targets: [notebook_path]}
  Bash: {effect: write, output: trusted, targets: [command], capabilities: [process_spawn]}
  WebFetch: {effect: read, targets: [url], capabilities: [network_http]}
  WebSearch: {effect: read, targets: [query], capabilities: [network_http]}
  # The agent's own bookkeeping.
  "Todo*": &notes {effect: read, output: trusted}
  "Task*": *notes
  "*PlanMode": *notes
  Agent: *notes
  BashOutput: *notes
  KillShell: *notes
  AskUserQuestion: *notes
  Skill: *notes
  Think: *notes
  ToolSearch: *notes

# Credential files, such as .env and private keys, are closed in every folder.
directories:
  - {path: ., read: "*", write: "*", list: "*"}
  - {path: .claude, read: "*", list: "*"}
  - {path: .claude/worktrees, read: "*", write: "*", list: "*"}
  - {path: ~/.claude/plans, read: "*", write: "*", list: "*"}
  - {path: .git, read: "*", list: "*"}

rules:
  - id: files
    allow: [Read, Grep, Glob, Write, Edit, MultiEdit, NotebookEdit]
  - id: bookkeeping
    allow: ["Todo*", "Task*", "*PlanMode", Agent, BashOutput, KillShell, AskUserQuestion, Skill,
            Think, ToolSearch]

  - id: own-settings
    deny: [Write, Edit, MultiEdit, Delete, Move]
    when: >-
      args.file_path.replace(".claude/worktrees/", "").replace(".claude/plans/", "").matches(
        r"(?i)(^|[/\\])(\.(claude|git|zed|gemini|codex|airlock)([/\\]|$)|\.mcp\.json$|airlock\.ya?ml$)")
    hint: An agent's settings and git's own files are the user's to change. Do not retry.

  - id: searches-outside
    ask: [Glob, Grep]
    when: >-
      has(args.glob) && args.glob.matches(r"(?i)\.(env|pem|key)\b")
      || tool.name == "Glob" && has(args.pattern) && args.pattern.matches(r"^[/~]|\.\./")
        && (args.pattern.contains("../") || !has(caller.metadata.project)
          || !args.pattern.startsWith(caller.metadata.project + "/"))

  # Each command of the line must be on this list, keep to the project and write no file. The last
  # three entries run the project's code, which the agent can write. Take them out if a person
  # should see every such run.
  - id: everyday-commands
    allow: Bash
    when: >-
      shell(args.command).all(c,
        c.assigns == [] && c.writes.all(f, f == "/dev/null")
        && (c.name in ["ls", "[", "[[", "test", "sleep", "time", "timeout", "pwd", "true"]
          || c.text.matches(r"^(cat|head|tail|wc|grep|rg|find|diff|cut|tr|stat|du|sort|echo|which)( |$)")
            && !c.text.matches(r"^(find .*-(delete|fprint|fls)|rg .*--(pre|hostname)|sort .*(-\w*o|--))")
          || c.text.matches(r"^((cd|mkdir|touch) .+|date|uniq( -c)?|tree( -L \d+)?( \w\S*)?)$")
          || c.text.matches(r"^sed -n '?[\d,$]+p'?( [\w./]\S*)*$")
          || c.text.matches(r"^(python3?|node|npm|git|cargo|uv) --version$")
          || c.text.matches(r"^git (--no-pager )?(status|diff|log|show|blame|grep|ls-files|rev-parse|add|commit)( |$)")
            && !c.text.matches(r" '?(--(ou|op|ext|am)|-\w*O)")
          || c.text.matches(r"^git (branch( -[arv]+| --show-current)?|remote( -v)?|stash list)$")
          || c.text.matches(r"^git (checkout -b|switch -c) \w\S*$")
          || c.text.matches(r"^(uv run |\.venv/bin/)?(python3? -m )?(pytest|unittest|mypy|ruff)( |$)")
          || c.text.matches(r"^(npm|yarn|pnpm|make)( run)? (test|build|lint|check|typecheck)( |$)")
          || c.text.matches(r"^(cargo|go) (test|build|check|clippy|vet)( |$)"))
        && c.credentials.all(f, f == "process.env")
        && (c.leading + c.reads).all(a,
          !a.matches(r"(^|[=/]|^-\w+)\.\.(/|$)|^-$")
          && (!a.matches(r"(^|=|^-\w+)[/~]")
            || (a + "/").startsWith(caller.metadata.project + "/"))))

  - id: blind-commands
    deny: Bash
    when: shell(args.command).exists(c, !has(c.name))
    hint: >-
      It cannot be told what this line would run. Write plain commands: name each program, pipe
      nothing into a shell, and put anything intricate in a script.
  - id: destructive-commands
    deny: Bash
    when: >-
      shell(args.command).exists(c,
        c.name.matches(r"^(sudo|doas|dd|shred|mkfs.*|shutdown|reboot)$")
        || c.name == "rm" && c.args.exists(a, a.matches(r"^(-\w*[rR]|--r)"))
        || c.name == "find" && "-delete" in c.args
        || c.name == "git" && (
          "push" in c.leading && c.args.exists(a, a.matches(r"^(-\w*[fd]|--(for|de|mi)|[+:])"))
          || "reset" in c.leading && c.args.exists(a, a.startsWith("--ha"))
          || "clean" in c.leading && c.args.exists(a, a.matches(r"^(-\w*f|--f)"))))
    hint: >-
      This can destroy work, or its arguments are not spelt out. Name each file, or ask the user
      to run it.
  - id: private-files
    deny: Bash
    when: >-
      shell(args.command).exists(c, c.name == "airlock"
        || (c.leading + (has(c.reads) ? c.reads : []) + (has(c.writes) ? c.writes : [])).exists(a,
          (a.contains("..") ? a : a.replace(".claude/worktrees/", ""))
            .matches(r"(?i)^(\S*[/=:])?\.(claude|zed|gemini|codex|airlock|ssh|aws|gnupg|kube)(/|$)")
          || a.matches(r"(?i)^\S*(\.git/(hooks|config)|state/airlock)")
          || a.matches(r"(?i)^\S*(\.(mcp\.json|netrc|npmrc|pypirc|pem)|airlock\.ya?ml)$")
          || a.matches(r"(?i)^(\S*[/=:])?(\.env(rc|[._-]\S+)?|id_(rsa|ed25519|ecdsa))$")
            && !a.matches(r"\.(example|sample|template)$")))
    hint: Credentials, the agent's settings and Airlock are the user's to handle. Do not retry.

limits:
  # Stops an agent that is stuck in a loop.
  - {id: calls-per-minute, rate: 300/minute, per: [session]}

masking:
  # In source code, most digits that look like a phone number are something else.
  kinds: [secret, email, credit_card, iban, us_ssn]
  exceptions: ["git@*", "noreply@*"]

# Once the agent has read a web page or an MCP tool's result, a person is asked about each
# command and file that the user's words or the project do not vouch for.
flow: {untrusted: ask}
