# For the filesystem MCP server:
#
#   airlock proxy --policy filesystem.yaml -- npx -y @modelcontextprotocol/server-filesystem FOLDER
#
# The agent may read, and a person is asked before a file changes. Credential files, such as .env
# and private keys, are closed, and so are the files that make other programs run code.
version: 1

tools:
  read_file: &reads {effect: read, paths: {path: read}}
  read_text_file: *reads
  read_media_file: *reads
  read_multiple_files: {effect: read, paths: {paths: read}}
  list_directory: &lists {effect: read, paths: {path: list}}
  list_directory_with_sizes: *lists
  directory_tree: *lists
  search_files: *lists
  get_file_info: *lists
  list_allowed_directories: {effect: read, output: trusted}
  create_directory: {effect: write, idempotent: true, paths: {path: write}}
  # These keep no copy of what they replace.
  write_file: {effect: irreversible, targets: [path], paths: {path: write}}
  edit_file: {effect: irreversible, targets: [path], paths: {path: write}}
  move_file:
    effect: irreversible
    targets: [source, destination]
    paths: {source: write, destination: write}

# The server keeps to the folders on its command line. List folders here to narrow that, or to give
# them to roles. A relative path is taken from the proxy's working directory.
directories:
  - {path: /, read: "*", write: "*", list: "*"}

rules:
  - id: reads
    allow:
      - read_file
      - read_text_file
      - read_media_file
      - read_multiple_files
      - list_directory
      - list_directory_with_sizes
      - list_allowed_directories
      - directory_tree
      - search_files
      - get_file_info
  - id: writes
    allow: [create_directory, write_file, edit_file, move_file]
  - id: confirm-changes
    ask: [write_file, move_file]
  - id: confirm-edits
    ask: edit_file
    when: "!(has(args.dryRun) && args.dryRun == true)"
  - id: files-that-run
    deny: [write_file, edit_file, move_file]
    when: >-
      (tool.name == "move_file" ? [args.source, args.destination] : [args.path]).exists(path,
        path.matches(r"(?i)(^|[/\\])\.(git|claude|cursor|vscode|mcp\.json|(bash|zsh)rc|(bash_|z)?profile)([/\\]|$)"))
    hint: Other programs run what is in these files, so they are the user's to change.

limits:
  - {id: calls-per-minute, tools: "*", rate: 600/minute}
