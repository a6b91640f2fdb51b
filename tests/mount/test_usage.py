"""The options, and everything that lists them."""

import re

import pytest
from harness import ROOT, run, sh, tm
from judges import f32, save

COMMANDS = ["commit", "unmount", "status", "ls", "cat", "extract", "pack", "check", "diff"]


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


def help_options(*command):
    return options_in(tm(*command, "--help").stdout.split("\n\n", 1)[1])


def test_the_help_lists_the_whole_table():
    table = re.findall(
        r'^ {4}\{"([a-z-]+)", (?:0|\'.\'),', (ROOT / "src/command/options.c").read_text(), re.MULTILINE
    )
    assert help_options() == {f"--{name}" for name in table}
    assert re.findall(r"tensormount ([a-z]+) ", tm("-h").stdout) == COMMANDS


@pytest.mark.parametrize("page", ["packaging/tensormount.1.scd", "docs/commands.md"])
def test_the_manuals_have_every_command_and_option(page):
    text = (ROOT / page).read_text()
    assert options_in(text) == help_options()
    assert all(re.search(rf"tensormount\*? \*?{command}\b", text) for command in COMMANDS)
    assert all(
        re.search(rf"(?<![\w-]){letter}\b", text)
        for letter in re.findall(r"^ +(-\w),", tm("-h").stdout, re.MULTILINE)
    )


@pytest.mark.parametrize("page", ["packaging/tensormount.1.scd", "docs/commands.md"])
def test_the_manuals_have_the_groups_of_the_help(page):
    text = (ROOT / page).read_text()
    screen = tm("-h").stdout
    assert max(map(len, screen.splitlines())) < 80
    for group in screen.split("\n\n")[1:-1]:
        section = re.split(r"\n#", text.split(f"## {group.split(':')[0]}\n")[1])[0]
        assert options_in(group) <= options_in(section)


def accepted(*command):
    """The options that the program itself does not reject for this command."""
    takes_value = set(re.findall(r"(--[a-z-]+) [A-Z\[]", tm("-h").stdout))
    values = {
        "--cast": "F16",
        "--align": "64",
        "--max-shard-size": "1GB",
        "--options": "salvage",
        "--rename": "a=b",
        "--merge": "linear",
        "--plot": "a.svg",
        **dict.fromkeys(["--threads", "--top", "--atol", "--rtol", "--weights", "--density"], "1"),
    }
    probes = {
        name: [name, values.get(name, "x")] if name in takes_value else [name] for name in help_options()
    }
    return {name for name, words in probes.items() if tm(*command, *words, "-V", code=None).returncode == 0}


@pytest.mark.parametrize("command", [[], *[[name] for name in COMMANDS]], ids=["mount", *COMMANDS])
def test_completions_offer_what_each_command_takes(command):
    want = accepted(*command)
    assert not command or want == help_options(*command)
    words = " ".join(["tensormount", *(command or ["model"]), "--"])
    bash = sh(f"""
        . {ROOT}/packaging/tensormount.bash; COMP_WORDS=({words}); COMP_CWORD=2
        _tensormount; echo "${{COMPREPLY[@]}}"
    """)
    assert options_in(bash.stdout) == want
    script = f"words=({words}); CURRENT=3; _arguments() {{ print -l -- $@ }}; . {ROOT}/packaging/_tensormount"
    assert options_in(re.sub(r"\[.*?\]", "", run("zsh", "-fc", script).stdout)) == want


@pytest.mark.parametrize(
    "arguments",
    [
        "", "only", "--nonsense a b", "-x a b", "a b --output", "a b --align 100", "a b --align 32",
        "a b -O o --cast I8", "a b -O o --max-shard-size 5XB", "a b -O o --max-shard-size 0",
        "a b --force", "a b -o nonsense",
        "a b -o tree=1", "a b -O o -o ro", "ls", "ls a --discard", "pack a", "cat a", "diff a b c", "commit",
    ],
)  # fmt: skip
def test_wrong_usage_exits_2(arguments):
    done = tm(*arguments.split(), code=2)
    assert done.stderr and not done.stdout


def test_mount_and_umount_are_commands_unless_a_file_has_the_name():
    save("m", {"a": f32(1)})
    assert sh("tensormount mount m mnt; ls mnt; tensormount umount mnt").stdout == "a.npy\n"
    save("mount", {"b": f32(1)})
    assert sh("tensormount mount m mnt; ls mnt").stdout == "a.npy\nb.npy\n"
