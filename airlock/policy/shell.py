"""The commands that a Bash line would run, for the function `shell` of conditions.

tree-sitter finds the structure. It is made for editors and forgives what Bash does not, so every
byte of the line must be accounted for here, or the whole line counts as one unknown command.
"""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from airlock.arguments.safe import is_credential
from airlock.policy.launchers import UNKNOWN, Command, Word, unwrap

LONGEST_LINE = 128 << 10  # bytes; Linux passes no longer argument to `bash -c`
_SECONDS = 1  # of CPU time for a line: on some, the parser's time grows with the square
_CHUNK = 256
_MOST_PIPES = 1000  # its memory grows with the square of an unfinished pipeline

_BASH = Language(tree_sitter_bash.language())
_BLOCKS = {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command"}
_BLOCKS |= {"if_statement", "elif_clause", "else_clause", "while_statement", "for_statement"}
_BLOCKS |= {"do_group", "case_statement", "case_item"}
_SIMPLE = {"command", "declaration_command", "unset_command", "variable_assignments"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_EXPANSIONS = {"simple_expansion", "expansion", "arithmetic_expansion", *_SUBSTITUTIONS}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_TESTS = {"unary_expression", "binary_expression"}
_EVALUATING_TESTS = {"-v", "-eq", "-ne", "-lt", "-le", "-gt", "-ge"}  # within `[[ ]]`
_FUNCTION = re.compile(
    r"(?:function +)?([A-Za-z_][\w-]*) *\(\)[ \n]*|function +(\w+)[ \n]+", re.ASCII
)

_BLANK = r"(?:\\\n)*(?:[ \t](?:\\\n)*)"
# Other expansions evaluate a variable's text, which can run a command: ${x@P}, ${a[x]}, $((x)).
_INERT = re.compile(
    r"\$(\w+|[-@*#?$!])|\$\(\([\d\s+*/%-]+\)\)"
    r"|\$\{#?\w+(\[(\d+|[@*])\])?((:?[-+?]|[#%/^,])[\w ./*?:,#%+=@~-]*)?\}",
    re.ASCII,
)
# NUL stands for an expansion. A `$` that is left must start none.
_IN_QUOTES = r"""(?:\\[^\0]|\$(?![\w({\[@*#?$!\\\0-])|[^"\\$`])*+"""
_PIECE = re.compile(
    rf"""'(?P<raw>[^'\0]*)'|"(?P<quoted>{_IN_QUOTES})"|\\(?P<escaped>[^\0])"""
    r"""|\$'(?P<ansi>(?:\\[^\0]|[^'\\\0])*+)'|(?P<bare>[^ \t\n'"\\$`;&|<>()]+|\$\Z)"""
)
_PATTERN = re.compile(r"[*?\0]|^[^\[]*+\[.*\]|^[^{]*+\{(?=.*\}).*(,|\.\.)", re.DOTALL)
_ANSI = re.compile(r"(?:[ -\[\]-~]|\\[abfnrtv\\'\"]|\\x[1-7][0-9a-fA-F])*+")


class _Unreadable(Exception):
    pass


@lru_cache(maxsize=8)
def commands(line: str) -> list[dict[str, Any]]:
    """A field that cannot be known is left out, so that a condition which needs it fails."""
    try:
        found = _Line(line, time.thread_time() + _SECONDS).commands
    except (_Unreadable, RecursionError, UnicodeError):
        found = [UNKNOWN]
    return [_fields(command) for command in found]


def _fields(command: Command) -> dict[str, Any]:
    words: list[Any] = list(command.words)
    lists = {"args": words[1:], "reads": command.reads, "writes": command.writes}
    fields: dict[str, Any] = {"leading": [*takewhile(lambda word: word is not None, words[1:])]}
    if words[0] is not None:
        fields |= {name: list(items) for name, items in lists.items() if None not in items}
        fields |= {"name": words[0], "assigns": list(command.assigns)}
    if None not in words:
        fields["text"] = shlex.join(words)
    fields["credentials"] = [
        word
        for word in (*words[1:], *command.reads, *command.writes)
        if word and is_credential("/" + re.split("[=:]", word)[-1])
    ]
    return fields | {"known": lists.keys() <= fields.keys()}


def _require(condition: object) -> None:
    if not condition:
        raise _Unreadable


class _Line:
    def __init__(self, line: str, deadline: float) -> None:
        self._source, self._deadline = line.encode(), deadline
        _require(len(self._source) <= LONGEST_LINE and "\0" not in line)
        _require(line.count("|") <= _MOST_PIPES)
        root = Parser(_BASH).parse(self._read).root_node
        _require(not root.has_error and time.thread_time() < deadline)
        self.commands: list[Command] = []
        self._block(root.children, 0, len(self._source))

    def _read(self, start: int, point: object) -> bytes:
        return self._source[start : start + _CHUNK] if time.thread_time() < self._deadline else b""

    def _inner(self, line: str) -> list[Command]:
        return _Line(line, self._deadline).commands

    def _text(self, start: int, end: int) -> str:
        return self._source[start:end].decode()

    def _of(self, node: Node) -> str:
        return self._text(node.start_byte, node.end_byte)

    def _block(self, parts: list[Node], start: int, end: int, outer: Sequence[Node] = ()) -> None:
        """Statements and the keywords between them. `outer` redirects the last."""
        before = None
        for part in parts:
            gap = self._text(start, part.start_byte)
            _require(re.fullmatch(r"(?:[ \t\n]|\\\n)*", gap))
            if before and before.is_named and part.type != "comment":
                separated = "\n" in gap.replace("\\\n", "") or not part.is_named
                _require(separated or before.type in ("case_item", "elif_clause"))
            if part.type == "comment":
                _require(self._source[part.start_byte - 1 : part.start_byte] in b" \t\n;&|(")
                _require("\n" not in self._of(part) and not gap.endswith("\\\n"))
            elif part.is_named:
                self._statement(part, outer if part == parts[-1] else ())
            elif part.type.isalpha() or part.type in "!{":
                _require(self._source[part.end_byte : part.end_byte + 1] in b" \t\n;&|()<>`")
            before, start = part, part.end_byte
        _require(not self._text(start, end).strip(" \t\n"))

    def _statement(self, node: Node, outer: Sequence[Node]) -> None:
        kind, parts = node.type, node.children
        if kind == "redirected_statement" and parts[0].type not in _REDIRECTS:
            self._statement(parts[0], [*parts[1:], *outer])
        elif kind in _SIMPLE or kind == "redirected_statement":
            self._simple([*parts, *outer])
        elif kind == "variable_assignment" or kind in _REDIRECTS:
            self._simple([node, *outer])
        elif kind == "test_command":
            self._test([*_operands(node)])
            self._redirect_block(outer)
        elif kind == "function_definition":
            head = _FUNCTION.fullmatch(self._text(node.start_byte, parts[-1].start_byte))
            _require(head and parts[-1].type == "compound_statement")
            assert head
            self.commands.append(Command(("function", head[1] or head[2])))
            self._statement(parts[-1], outer)
        elif kind in ("list", "pipeline", "negated_command"):
            self._block(parts, node.start_byte, node.end_byte, outer)
        else:
            _require(kind in _BLOCKS and parts[0].type != "((")
            parts = self._after_head(node)
            self._block(parts, parts[0].start_byte, node.end_byte)
            self._redirect_block(outer)

    def _redirect_block(self, redirects: Sequence[Node]) -> None:
        _require(not redirects or self._simple(redirects).words == ("",))

    def _test(self, parts: list[Node]) -> None:
        """`[ ]` or `[[ ]]`, unless it may evaluate a word as a variable's name or as arithmetic."""
        for part, following in pairwise(parts):
            _require(re.fullmatch(_BLANK + "+", self._text(part.end_byte, following.start_byte)))
        _require(self._source[parts[-1].end_byte :][:1] in b" \t\n;&|)<>`")
        if parts[0].type == "[[":
            words = [self._word(part) if part.is_named else part.type for part in parts]
            _require(_EVALUATING_TESTS.isdisjoint(words) and words.count("]]") == 1)
        else:
            # Here any word may turn out to be `-v`, so none that could follow it has a subscript.
            words = [self._word(part) for part in parts]
            for before, word, part in zip(words, words[1:], parts[1:], strict=False):
                is_one_word = part.type == "string" and "@" not in self._of(part)
                _require(word is not None or is_one_word)
                _require(before not in (None, "-v") or (word is not None and "[" not in word))
        self.commands.append(Command(tuple(words)))

    def _after_head(self, node: Node) -> list[Node]:
        """Reads the words with which a `for`, a `case` or one of its branches starts."""
        parts = node.children
        last = {"for_statement": "do_group", "case_statement": "in", "case_item": ")"}
        if node.type not in last:
            return parts
        head = [*takewhile(lambda part: part.type != last[node.type], parts)]
        for part, following in pairwise(parts[: len(head) + 1]):
            _require(not self._text(part.end_byte, following.start_byte).strip(" \t\n"))
            if part.is_named:
                self._word(part)
        if node.type == "for_statement":
            self.commands.append(Command(("",), (self._of(head[1]),)))
        return parts[len(head) :]

    def _simple(self, parts: Sequence[Node]) -> Command:
        words: list[Word] = []
        assigns: list[str] = []
        files: dict[str, list[Word]] = {"<": [], ">": []}
        pending, end = list(parts[::-1]), parts[0].start_byte
        while pending:
            part = pending.pop()
            gap, end = self._text(end, part.start_byte), part.end_byte
            if words and re.fullmatch(" +- +", gap):  # the parser loses it in `python - <<END`
                words.append("-")
                gap = " "
            may_touch = part == parts[0] or re.match("[<>]|&>", self._of(part))
            _require(re.fullmatch(_BLANK + "+", gap) or (not gap and may_touch))
            if part.type in _REDIRECTS:
                more = self._redirect(part, files)
                if more:  # the parser takes the words after a file for more files
                    pending += more[::-1]
                    end = more[0].prev_sibling.end_byte  # type: ignore[union-attr]
                continue
            _require(gap or part == parts[0])
            word = self._word(part)
            if part.type == "variable_assignment":
                _require(name := re.match(r"([A-Za-z_]\w*)\+?=", self._of(part), re.ASCII))
                assigns.append(name[1])  # type: ignore[index]
                if not words:
                    continue
            words.append(word)
        command = Command(tuple(words or [""]), tuple(assigns), (*files["<"],), (*files[">"],))
        if words or assigns or any(files.values()):
            self.commands += unwrap(command, self._inner)
        return command

    def _redirect(self, node: Node, files: dict[str, list[Word]]) -> list[Node]:
        """Notes the file. Returns what follows it."""
        parts = node.children
        if parts[0].type == "file_descriptor":
            _require(self._of(parts[0]).isdigit())
            parts = parts[1:]
        sign = parts[0].type
        if sign in ("<&-", ">&-"):
            return parts[1:]
        _require(re.fullmatch(_BLANK + "*", self._text(parts[0].end_byte, parts[1].start_byte)))
        if node.type == "heredoc_redirect":
            self._here_document(node, parts)
            header = parts[2:-2]
            own = [*takewhile(lambda part: part.is_named and part.type != "pipeline", header)]
            if rest := header[len(own) :]:
                self._block(rest, parts[1 + len(own)].end_byte, rest[-1].end_byte)
            return own
        target = self._word(parts[1])
        copies = sign in ("<&", ">&") and target and re.fullmatch(r"\d+-?|-", target)
        if sign != "<<<" and not copies:
            files[">" if ">" in sign else "<"].append(target)
        return parts[2:]

    def _here_document(self, node: Node, parts: list[Node]) -> Word:
        """Its text, if it is literal. Where it starts and ends is worked out as Bash does."""
        marker = re.fullmatch(r"""(['"]?)([\w.-]+)\1""", self._of(parts[1]))
        _require(marker and [p.type for p in parts[-2:]] == ["heredoc_body", "heredoc_end"])
        assert marker
        start = self._source.find(b"\n", parts[1].end_byte) + 1
        _require(start > parts[-3].end_byte)
        _require(not self._text(parts[-3].end_byte, start).strip(" \t\n"))
        indent = r"\t*" * (parts[0].type == "<<-")
        ending = re.compile(f"^{indent}{re.escape(marker[2])}$".encode(), re.MULTILINE)
        end = ending.search(self._source, start)
        _require(end and end.end() == node.end_byte)
        assert end
        if marker[1]:
            return None if indent else self._text(start, end.start())
        text = self._masked(parts[-2], start, end.start())
        _require("\\\n" not in text and re.fullmatch(_IN_QUOTES, text.replace('"', " ")))
        return None

    def _word(self, node: Node) -> Word:
        """With its quoting resolved. None if only the running shell can tell."""
        if (text := self._quoted_document(node)) is not None:
            return text
        written = self._masked(node, node.start_byte, node.end_byte)
        follows = self._source[node.end_byte : node.end_byte + 1]
        _require(follows in b" \t\n;&|)<>`\\")
        _require(not (follows and follows in b"<>" and re.fullmatch(r"\d+|\{\w+\}", written)))
        value, unquoted, position = [], [], 0
        while position < len(written):
            piece = _PIECE.match(written, position)
            _require(piece and not (position == 0 and written[0] == "#"))
            assert piece and piece.lastgroup
            value.append(_unquote(piece.lastgroup, piece[piece.lastgroup]))
            unquoted.append(piece["bare"] or "_")
            position = piece.end()
        _require(written.replace("\\\n", ""))
        text = "".join(value)
        return None if "\0" in text or _PATTERN.search("".join(unquoted)) else text

    def _quoted_document(self, node: Node) -> Word:
        """The value of `"$(cat <<'END' ... END)"`, which is how agents write a long argument."""
        if not re.fullmatch(r"\"\$\(cat <<'\w+'\n.*\n\s*\)\"", self._of(node), re.DOTALL):
            return None
        if node.type != "string" or node.child_count != 3 or node.children[1].child_count != 3:
            return None
        document = node.children[1].children[1].children[-1]
        if document.type != "heredoc_redirect":
            return None
        self._masked(node, node.start_byte, node.end_byte)
        return (self._here_document(document, document.children) or "").rstrip("\n")

    def _masked(self, node: Node, start: int, end: int) -> str:
        """The text with NUL for each expansion. Notes the commands that those run."""
        pieces = []
        for part in _expansions(node):
            # The parser counts the blanks before an expansion as part of it.
            text = self._of(part).lstrip(" \t\n")
            pieces.append(self._text(start, part.end_byte - len(text.encode())))
            start = part.end_byte
            if part.type not in _SUBSTITUTIONS:
                _require(_INERT.fullmatch(text))
            elif text[0] == "`":
                _require(re.fullmatch(r"`[^`\\]*`", text))
                self.commands += self._inner(text[1:-1])
            else:
                _require(not text.startswith("$((") and text[1] == "(")
                opening, *inner, closing = part.children
                self._block(inner, opening.end_byte, closing.start_byte)
        return "\0".join([*pieces, self._text(start, end)])


def _unquote(kind: str, text: str) -> str:
    if kind == "quoted":
        return re.sub(r'\\\n|\\([$`"\\])', r"\1", text)
    if kind == "ansi":
        return text.encode().decode("unicode_escape") if _ANSI.fullmatch(text) else "\0"
    return "" if (kind, text) == ("escaped", "\n") else text


def _expansions(node: Node) -> Iterator[Node]:
    if node.type in _EXPANSIONS:
        yield node
    else:
        for child in node.children:
            yield from _expansions(child)


def _operands(node: Node) -> Iterator[Node]:
    """The words of a test, which the parser reads as an expression."""
    for child in node.children:
        yield from _operands(child) if child.type in _TESTS else (child,)
