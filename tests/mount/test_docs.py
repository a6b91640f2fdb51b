"""Every `console` and `pycon` block of the docs, run in a folder that holds the demo's model.safetensors."""

import doctest
import os
import re
import shutil
import sys

import pytest
from harness import ROOT, run

BLOCKS = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL), 1)
]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "model.safetensors"
    run(sys.executable, ROOT / "scripts/demo.py", "sample", path)
    return path


@pytest.mark.parametrize("block", BLOCKS)
def test_the_transcript_is_real(block, sample):
    shutil.copy(sample, ".")
    script = "exec 2>&1\n"
    for command in re.findall(r"^\$ .*\n(?:>.*\n)*", block, re.MULTILINE):
        typed = re.sub(r"^[$>] ?", "", command, flags=re.MULTILINE)
        script += f"last=$?; cat <<'TYPED'\n{command}TYPED\n(exit $last)\n{typed}"
    output = run("bash", "-c", script, code=None).stdout.replace(os.getcwd(), "/data")
    assert re.sub(r"\(pid \d+\)", "(pid 4242)", output) == block


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_are_real(page, sample):
    shutil.copy(sample, ".")
    text = "\n".join(re.findall(r"```pycon\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(text.replace("/data", os.getcwd()), {}, page, page, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted > 2 and not result.failed


def test_links_lead_somewhere():
    assert len(BLOCKS) > 10
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{page.name}: {target}#{anchor}"


@pytest.mark.parametrize("checkpoint", [[], ["model.safetensors"]])
def test_the_demo(checkpoint, sample):
    shutil.copy(sample, ".")
    output = run(sys.executable, ROOT / "scripts/demo.py", "run", "tensormount", *checkpoint).stdout
    assert "embed.weight.npy" in output and "safetensors reads" in output
    assert os.listdir() == ["model.safetensors"]
