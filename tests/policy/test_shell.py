"""What `shell(...)` finds in a line, also against what Bash really runs."""

import os
import random
import subprocess

import pytest

from airlock import Airlock
from airlock.policy.shell import LONGEST_LINE, commands
from tests.support import program


def found(line):
    """Each command's text. `?` stands for what is unknown."""
    return [
        c["text"] if "text" in c else " ".join([c.get("name", ""), *c["leading"], "?"]).strip()
        for c in commands(line)
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status && rm -r x", ["git status", "rm -r x"]),
        ("a; b | c || d & e\nf |& g # h", ["a", "b", "c", "d", "e", "f", "g"]),
        ("(a; { b; }) 2>&1; ! c", ["a", "b", "c"]),
        ('a $(b `c`) "$(d)"', ["c", "b ?", "d", "a ?"]),
        ("diff <(a) >(b)", ["a", "b", "diff ?"]),
        ("a <<END\n$(b) $x\nEND\nc", ["b", "a", "c"]),
        ("a <<'END' >f\n$(b)\nEND", ["a"]),
        ("a <<END | b\ntext\nEND", ["b", "a"]),
        ("a - <<'END' >f && b\ntext\nEND", ["b", "a -"]),
        ("a <<< $(b)", ["b", "a"]),
        ("""\\r'm' "-"r\\f $'\\x41' a\\ b ''""", ["rm -rf A 'a b' ''"]),
        ("a 'b && c' \"d; e\" \\\n  f", ["a 'b && c' 'd; e' f"]),
        ("git >log push --force", ["git push --force"]),
        ("git show HEAD@{1} ~/x {} é", ["git show 'HEAD@{1}' '~/x' '{}' 'é'"]),
        ("if a; then b; elif c; then d; else e; fi", ["a", "b", "c", "d", "e"]),
        ("while a; do b; done", ["a", "b"]),
        ("for x in $(a) y; do b $x; done", ["a", "''", "b ?"]),
        ("case $(a) in x) b;; *) c;; esac", ["a", "b", "c"]),
        ("[ -f x ] && a", ["'[' -f x ']'", "a"]),
        ('[ -f "$x" ] || [ "$(a)" = b ]', ["[ -f ?", "a", "[ ?"]),
        ("[[ -f x && ! $(a) == b* ]] >f && c", ["a", "[[ -f x && ! ?", "''", "c"]),
        ("f() { a; }; function g { b; }; f", ["function f", "a", "function g", "b", "f"]),
        ('a "${PIPESTATUS[0]}" ${#b[@]}', ["a ?"]),
        ('bash -x a.sh "$b"; sh -e -c c', ["bash -x a.sh ?", "sh -e -c c", "c"]),
        ("sh --version", ["sh --version"]),
        ("export A=1 B=$(b)", ["b", "export A=1 ?"]),
        ("a -m \"$(cat <<'EOF'\nDone (so\nEOF\n)\"", ["cat", "a -m 'Done (so'"]),
        ("a " + "é" * 999, [f"a '{'é' * 999}'"]),
        ("a *.py; a {b,c}; a b$x; a ${x:-y} $((1 + 2))", ["a ?"] * 4),
        ("/bin/rm x", ["/bin/rm x", "rm x"]),
        ("sudo -u me env A=1 rm x", ["sudo -u me env A=1 rm x", "env A=1 rm x", "rm x"]),
        ("timeout -k 1 5 rm x", ["timeout -k 1 5 rm x", "rm x"]),
        ("xargs -n 1 rm -f", ["xargs -n 1 rm -f", "rm -f ?"]),
        ("find . -exec rm {} +", ["find . -exec rm '{}' +", "rm ?"]),
        ("bash -lc 'a; b'", ["bash -lc 'a; b'", "a", "b"]),
        ("eval 'a;' b", ["eval 'a;' b", "a", "b"]),
        ("command -v rm", ["command -v rm"]),
        (" # nothing\n", []),
    ],
)  # fmt: skip
def test_the_commands_of_a_line(line, expected):
    assert found(line) == expected


@pytest.mark.parametrize(
    "line",
    [
        *("a 'b", "a &&", "a $(b", "a )", "a; fi", "a\rb", "r\\\nm x", "a\n\\b c", "\ud800"),
        *("$x y", "$(a) y", "{a,b}", "/bin/r? x", "$'\\162m'", ":() { :; }", "coproc a"),
        *(
            "[ -f $x ]",
            '[ "$a" "$b" ]',
            '[ -f "$@" ]',
            "[ -v 'a[$(b)]' ]",
            "[[ -v a ]]",
            "a ${b[c]}",
        ),
        *("bash -x", "bash -s a", 'bash -x "$a"', "[[ a =~ (`b`) ]]"),
        *("a ${x:-`b`}", "a ${x@P}", "a $((x))", "((x))", "[[ x -eq 1 ]]", "a `b \\`c\\``"),
        *("a <<E\n`b`\nE", "a <<-E\n\t$(b)\n\tE", "a <<E\nno end"),
        *("a | sh", "sh <<< a", "bash /dev/stdin", 'sh -c "$x"', 'eval "$x"', ". <(a)"),
        *("env -S 'a b'", "env $x", "xargs -I@ @", "xargs sh -c", "xargs env", "find $x"),
        *("trap a EXIT", "alias a=b", "watch a", "printf -v 'a[$(b)]' c", "declare -i x=y"),
        *("env " * 50 + "a", "$(" * 5000 + "a" + ")" * 5000, "a " * LONGEST_LINE, ">" * 99_999),
        "a|" * 1001 + "a",
    ],
    ids=lambda line: ascii(line[:30]),
)
def test_what_cannot_be_known_is_a_command_without_a_name(line):
    assert any("name" not in command for command in commands(line))


def test_assignments_and_redirections():
    first, second, third = commands("A=1 env B=2 a <in 2>&1 >>out; { :; } &>all")[1:]
    assert (first["assigns"], first["reads"], first["writes"]) == (["A", "B"], ["in"], ["out"])
    assert (second["writes"], third["name"], third["writes"]) == ([], "", ["all"])
    assert [c.get("writes") for c in commands("a && b >f; c >$x")] == [[], ["f"], None]


def test_words_that_name_credential_files():
    (command,) = commands("a .env.example $x --key=b/c.key HEAD:prod.env ~/.ssh/ <.pgpass")
    assert command["credentials"] == ["--key=b/c.key", "HEAD:prod.env", "~/.ssh/", ".pgpass"]


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ("{allow: run, when: 'shell(args.line).all(c, c.name in [\"ls\", \"env\"])'}", "ls $x"),
        ("{allow: run}, {deny: run, when: 'shell(args.line).exists(c, c.name == \"rm\")'}", "a $x"),
    ],
)  # fmt: skip
def test_neither_an_allow_list_nor_a_deny_rule_is_fooled(tmp_path, rule, allowed):
    (tmp_path / "p.yaml").write_text(f"rules: [{rule}]")
    guard = Airlock(policy=tmp_path / "p.yaml")
    guard.tool("run")(lambda line: line)
    assert guard.check("run", {"line": allowed}).effect == "allow"
    for line in ("ls && rm x", "ls $(rm x)", "env rm x", "$x", "ls 'x", "ls\0; rm x", 5):
        assert guard.check("run", {"line": line}).effect == "deny"


WORDS = [
    "x",
    "-r",
    "'a b'",
    '"c; d"',
    "e\\ f",
    "''",
    "$v",
    '"$v"',
    "{g,h}",
    "i#j",
    "${v:-l}",
    '"m\\"$v"',
    "n=o",
    "2",
    "$'k\\n'",
    "1",
]
FORMS = [
    *("% && %", "% || %", "%; %", "% | %", "%\n%", "( % )", "{ %; }", "! %", "% >o", "% 2>&1 y"),
    *("@ $(%)", '@ "$(%)"', "@ `%`", "@ <(%)", "v=1 %", "v=$(%) @", "@ <<E\n$(%)\nE\n@"),
    *("@ <<'E'\n%\nE\n@", "@ <<E && %\nx\nE\n@", "@ <<< $(%)", "if %; then %; fi", "@ # %\n@"),
    *("for v in x; do %; done", "case x in x) %;; esac", "env @", "time %", "command @"),
    *(
        "@ <<-E\n\t%\n\tE\n@",
        "@ \"$(cat <<'E'\n%\nE\n)\"",
        "[ x = $(%) ]",
        "export v=$(%)",
        ">o @",
        '[ -n "$(%)" ] && %',
        "[[ $(%) == x* || -n $v ]] && %",
        "[[ x =~ $(%) ]]",
        "f() { %; }; f",
        "@ - <<E >o || %\nx\nE\n@",
        "eval '@'",
        'bash -c "@"',
        "echo x | xargs @",
        "find . -maxdepth 0 -exec @ {} \\;",
    ),
]
NOISE = [*"\\'\"`$#;()\n\t\r{}=![] ", "\\\n", "$(", "<<E", "\nE\n", "c0", "\u00a0"]


def random_line(chance, depth):
    def fill(character):
        if character == "%" and depth:
            return random_line(chance, depth - 1)
        if character in "%@":
            name = chance.choice(["c0", "c1", "'c'0", "\\c1", 'c"1"'])
            return " ".join([name, *chance.choices(WORDS, k=chance.randrange(3))])
        return character

    return "".join(map(fill, chance.choice(FORMS)))


def test_all_that_bash_runs_was_found(tmp_path):
    """`c0` and `c1` only record their arguments, and the line can reach no harmful program."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("bash", "cat", "env", "xargs", "find"):
        (folder / name).symlink_to(program(name, f"apt-get install {name}"))
    for status in "01":
        record = f"IFS='\x1f'; set -- c{status} \"$@\"; printf '%s\x1e' \"$*\" >>$LOG"
        (folder / f"c{status}").write_text(f"#!/bin/sh\n{record}; exit {status}\n")
        (folder / f"c{status}").chmod(0o700)
    chance, compared = random.Random(int(os.environ.get("SHELL_SEED", 1))), 0
    for number in range(rounds := int(os.environ.get("SHELL_ROUNDS", 600))):
        line = random_line(chance, chance.randrange(2))
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(line) + 1)
            line = line[:at] + chance.choice(NOISE) + line[at:]
        ours = commands(line)
        if not all("name" in command for command in ours):
            continue
        log = tmp_path / f"log{number}"  # its own, as a process substitution may end late
        log.touch()
        env = {"PATH": str(folder), "LOG": str(log)}
        run = {"cwd": tmp_path, "env": env, "capture_output": True, "input": b""}
        subprocess.run(["bash", "-c", line], timeout=20, **run)
        for record in log.read_bytes().decode().split("\x1e")[:-1]:
            name, *args = record.split("\x1f")
            assert any(
                c["name"] == name and c.get("args", args) == args
                and c["leading"] == args[: len(c["leading"])]
                for c in ours
            ), line  # fmt: skip
        compared += 1
    assert compared > rounds / 3
