"""Companions that are edited in the mount, in its live model and in the output, and which edit counts."""

import json
import os
import time
from pathlib import Path

import pytest
from harness import Mount, read_folder, sh, tm
from judges import load
from test_live import CONFIG, save_model


@pytest.fixture
def model():
    return save_model()


EDITS = {
    "sed": "sed -i s/2}/3}/ config.json",
    "in place": "printf 3 | dd of=config.json bs=1 seek=31 conv=notrunc",
    "rewrite": 'text=$(sed s/2}/3}/ config.json); echo "$text" > config.json',
    "backup": "mv config.json config.json~; sed s/2}/3}/ config.json~ > config.json; rm config.json~",
    "from outside": "sed s/2}/3}/ config.json > ../../x; mv ../../x config.json",
    "rsync": "mkdir ../../x; sed s/2}/3}/ config.json > ../../x/config.json; rsync -aI ../../x/ .",
}


@pytest.mark.parametrize("output", ["out", "m"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_config_survives_a_kill(model, edit, output):
    names = read_folder("m").keys()
    mount = Mount("m", "-O", f"{output}/")
    sh(f"cd mnt/.model; {EDITS[edit]}")
    assert Path("m/config.json").read_text() == CONFIG
    mount.kill()
    mount = Mount("m", "-O", f"{output}/")
    assert (mount / ".model/config.json").read_text() == CONFIG.replace("2}", "3}")
    assert "1 written beside the weights: config.json" in mount.unmount().stdout
    assert Path(output, "config.json").read_text() == CONFIG.replace("2}", "3}")
    assert read_folder(output).keys() == names


def test_a_companion_keeps_its_inode_number_when_first_changed(model):
    """vim gives up on a file whose number changes as it opens it."""
    Mount("m", "-O", "out/")
    os.chdir("mnt/.model")
    numbers = {name: os.stat(name).st_ino for name in ("config.json", "README.md")}
    with open("config.json", "ab") as file:
        assert os.fstat(file.fileno()).st_ino == numbers["config.json"]
        file.write(b" ")
    os.rename("README.md", "moved")
    numbers["moved"] = numbers.pop("README.md")
    assert {name: os.stat(name).st_ino for name in numbers} == numbers
    assert {entry.name: entry.inode() for entry in os.scandir()}.items() >= numbers.items()


@pytest.mark.parametrize("edit", ["echo { > config.json", "mv config.json b; echo { > config.json; rm b"])
def test_a_broken_config_is_left_out_for_the_last_good_one(model, edit):
    mount = Mount("m", "-O", "out/")
    sh("cd mnt/.model; echo [] > config.json; sync config.json")
    sh(f"cd mnt/.model; {edit}")
    assert "left out config.json: invalid JSON" in mount.unmount(code=3).stderr
    assert Path("out/config.json").read_text() == "[]\n"
    assert read_folder("out.left-out") == {"config.json": b"{\n"}


@pytest.mark.parametrize("output", ["out", "m"])
def test_removed_companions_leave_the_output_but_other_files_stay(model, output):
    mount = Mount("m", "-O", f"{output}/")
    Path("mnt/.model/added").write_text("x")
    mount.commit()
    Path(output, "theirs").write_text("y")
    sh("cd mnt/.model; rm -r tokenizer added README.md; touch theirs; rm theirs")
    assert "3 removed beside the weights" in mount.unmount().stdout
    assert sorted(name for name in os.listdir(output) if "safetensors" not in name) == [
        "config.json",
        "theirs",
    ]
    assert load(output) == model


def test_it_follows_an_edit_of_a_companion_in_the_source(model):
    mount = Mount("m", "-O", "out/")
    assert (mount / ".model/README.md").read_text() == "read me\n"
    Path("m/README.md").write_text("read me again\n")
    assert (mount / ".model/README.md").read_text() == "read me again\n"


@pytest.mark.parametrize(
    ("output", "steps"),
    [
        ("m", "theirs ours"),
        ("m", "ours theirs"),
        ("m", "ours theirs resume"),
        ("m", "theirs ours resume"),
        ("m", "theirs ours commit-refused resume"),
        ("m", "ours theirs ours resume resume"),
        ("m", "commit theirs ours resume"),
        ("m", "ours resume theirs"),
        ("m", "ours commit theirs ours"),
        ("out", "theirs ours"),
        ("out", "commit theirs ours"),
        ("out", "ours commit theirs resume ours"),
    ],
)
@pytest.mark.parametrize("name", ["config.json", "notes"])
def test_a_companion_that_another_wrote_in_the_output_is_not_overwritten(model, output, steps, name):
    command, texts = ["m", "-O", f"{output}/"], {"ours": "[1]", "theirs": "[22]"}
    os.makedirs(output, exist_ok=True)
    mount = Mount(*command)
    for step in steps.split():
        time.sleep(0.02)  # File times are coarse.
        if step.startswith("commit"):
            mount.commit(code=int(step != "commit"))
        elif step == "resume":
            mount.kill()
            mount = Mount(*command)
        else:
            Path("mnt/.model" if step == "ours" else output, name).write_text(texts[step])
    assert f"another program has written {Path(output, name).absolute()}" in mount.commit(code=1).stderr
    assert Path(output, name).rename("moved").read_text() == texts["theirs"]
    mount.unmount()
    assert Path(output, name).read_text() == texts["ours"] and load(output) == model


@pytest.mark.parametrize("output", ["out", "m"])
def test_the_same_edit_on_both_sides_is_no_conflict(model, output):
    mount = Mount("m", "-O", f"{output}/")
    mount.commit()
    sh(f"echo [] > {output}/config.json; cp {output}/config.json mnt/")
    mount.unmount()
    assert Path(output, "config.json").read_text() == "[]\n"


def test_force_replaces_a_companion_that_the_source_lacks(model):
    sh("mkdir out; echo 1 > out/notes")
    mount = Mount("m", "-O", "out/", "--force")
    (mount / ".model/notes").write_text("2")
    mount.unmount()
    assert Path("out/notes").read_text() == "2"


def test_a_resume_in_place_replaces_and_removes_the_companions_that_nobody_else_changed(model):
    mount = Mount("m", "-O", "m/")
    os.unlink(mount / f"{min(model)}.npy")
    mount.commit()
    sh("rm mnt/.model/README.md; echo [] > mnt/.model/config.json")
    mount.kill()
    sh("chmod 600 m/README.md m/config.json")
    Mount("m", "-O", "m/").unmount()
    assert Path("m/config.json").read_text() == "[]\n" and not Path("m/README.md").exists()


@pytest.mark.parametrize("resume", [False, True])
def test_a_removal_in_place_spares_what_another_wrote(model, resume):
    mount = Mount("m", "-O", "m/")
    sh("rm mnt/.model/README.md; echo more >> m/README.md")
    if resume:
        mount.kill()
        mount = Mount("m", "-O", "m/")
    mount.unmount()
    assert Path("m/README.md").read_text() == "read me\nmore\n"


def test_the_summary_names_a_file_that_a_removal_spared(model):
    mount = Mount("m", "-O", "m/")
    sh("rm mnt/.model/README.md; echo more >> m/README.md")
    assert "README.md: stays, as another program has written it" in mount.unmount().stdout


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("output", ["out", "m"])
def test_a_cast_does_not_make_anothers_config_ours(model, output, dtype, resume):
    if output == "out":
        mount = Mount("m", "-O", "out/")
        os.unlink(mount / "d.npy")
        mount.commit()
        mount.kill()
    command = ["m", "-O", f"{output}/", "--cast=F16"]
    mount = Mount(*command)
    config, theirs = Path(output, "config.json"), '{"dtype": "float16", "theirs": 1}'
    Path("new").write_text(theirs.replace("float16", dtype))
    Path("new").rename(config)
    mount.commit()
    (mount / ".model/config.json").write_text("[1]")
    if resume:
        mount.kill()
        mount = Mount(*command)
    assert "another program has written" in mount.commit(code=1).stderr
    os.unlink(mount / ".model/config.json")
    mount.commit()
    assert config.rename("moved").read_text() == theirs
    for text in ["[2]", "[3]"]:
        (mount / ".model/config.json").write_text(text)
        mount.commit()
        assert config.read_text() == text


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [
        (["--cast=F16"], ":", ":"),
        ([], "echo [] > mnt/config.json", "rm mnt/config.json"),
        ([], "echo [] > mnt/.model/config.json", "cp m/config.json mnt/; rm mnt/config.json"),
        ([], "rm mnt/.model/config.json", "cp m/config.json mnt/; rm mnt/config.json"),
    ],
)
def test_a_resume_publishes_the_companions_that_it_shows(model, options, before, after):
    mount = Mount("m", "-O", "out/", *options)
    sh(f"rm mnt/d.npy; {before}; tensormount commit mnt; {after}; echo theirs > out/README.md")
    mount.kill()
    mount = Mount("m", "-O", "out/")
    shown = read_folder("mnt/.model")
    mount.unmount()
    assert read_folder("out") == shown | {"README.md": b"theirs\n"}


@pytest.mark.parametrize("options", [[], ["--cast=F16"]])
@pytest.mark.parametrize(
    "steps",
    [
        "sed -i s/2}/3}/ m/config.json",
        "tensormount commit mnt; sed -i s/2}/3}/ m/config.json",
        "rm m/config.json",
        "echo [] > mnt/config.json; tensormount commit mnt; rm mnt/config.json",
        "rm mnt/.model/config.json; tensormount commit mnt; echo [] > mnt/config.json; rm mnt/config.json",
    ],
)
def test_in_place_it_shows_the_companions_that_the_folder_will_have(model, options, steps):
    mount = Mount("m", "-O", "m/", *options)
    with open(mount / ".model/config.json", "rb") as early:
        sh(f"rm mnt/d.npy; ls mnt/.model; {steps}")
        assert early.read().decode() in (CONFIG, CONFIG.replace("32", "16"), "[]\n")
    shown = read_folder("mnt/.model")
    mount.unmount()
    assert read_folder("m") == shown


def test_status_counts_pending_companions(model):
    Mount("m", "-O", "out/")
    for name, count in [("a", "1 companion"), ("b", "2 companions")]:
        Path("mnt/.model", name).touch()
        assert f" {count}\n" in tm("status", "mnt").stdout


def test_in_place_a_companion_that_returns_shows_again(model):
    mount = Mount("m", "-O", "m/")
    os.rename("m/config.json", "away")
    assert "config.json" not in os.listdir(mount / ".model")
    os.rename("away", "m/config.json")
    assert "config.json" in os.listdir(mount / ".model")


@pytest.mark.parametrize("output", ["out", "m"])
def test_each_publish_gives_the_config_the_type_of_the_cast(model, output):
    mount = Mount("m", "-O", f"{output}/", "--cast=F16")
    mount.commit()
    Path(output, "config.json").write_text(CONFIG.replace("2}", "3}"))
    os.unlink(mount / "d.npy")
    mount.unmount()
    assert json.loads(Path(output, "config.json").read_text()) == {"dtype": "float16", "layers": 3}


@pytest.mark.parametrize("options", [[], ["--cast=F16"]])
@pytest.mark.parametrize(
    "steps",
    [
        "rm m/config.json m/README.md",
        "echo {} | tee m/config.json m/README.md",
        "cd out; sed s/2}/3}/ ../m/config.json > config.json; rm ../mnt/c.npy; tensormount commit ../mnt; "
        "touch config.json",
    ],
)
def test_a_resume_keeps_the_companions_that_were_committed(model, options, steps):
    mount = Mount("m", "-O", "out/", *options)
    sh(f"rm mnt/d.npy; tensormount commit mnt; {steps}")
    companions = {name: Path("out", name).read_bytes() for name in ("config.json", "README.md")}
    mount.kill()
    Mount("m", "-O", "out/", *options).unmount()
    assert read_folder("out").items() >= companions.items()


@pytest.mark.parametrize("output", ["out", "m"])
@pytest.mark.parametrize(
    ("step", "text"),
    [
        ("touch README.md", "read me\n"),
        ("echo more >> README.md", "read me\nmore\n"),
        ("sed -i s/me/us/ README.md", "read us\n"),
        ("mv README.md x; cat x x > README.md; rm x", "read me\nread me\n"),
        ("chmod 600 README.md; truncate -s 4 README.md", "read"),
    ],
)
def test_a_companion_is_there_under_its_name_in_the_root(model, output, step, text):
    mount = Mount("m", "-O", f"{output}/")
    names = mount.names()
    sh(f"cd mnt; {step}")
    assert mount.names() == names
    assert (mount / "README.md").read_text() == (mount / ".model/README.md").read_text() == text
    mount.unmount()
    assert Path(output, "README.md").read_text() == text


def test_both_names_always_lead_to_the_same_file(model):
    mount = Mount("m", "-O", "out/")
    root, live = mount / "config.json", mount / ".model/config.json"
    for number, (path, how) in enumerate([(root, "w"), (root, "w"), (live, "sed"), (root, "sed")] * 2):
        text = f"[{'1' * (20 - 2 * number)}]"
        path.write_text(text) if how == "w" else sh(f"sed -i 's/.*/{text}/' {path}")
        assert root.read_text() == live.read_text() == text and root.samefile(live)
    live.unlink()
    assert not root.exists()
    live.write_text("{}")
    root.unlink()
    assert not live.exists()
    sh("echo added > mnt/.model/notes; echo more >> mnt/notes")
    mount.unmount()
    assert not Path("out/config.json").exists() and Path("out/notes").read_text() == "added\nmore\n"


@pytest.mark.parametrize("name", ["notes.txt", "data.bin"])
@pytest.mark.parametrize("output", ["out", "m"])
def test_a_companion_that_was_added_and_removed_stays_away(model, output, name):
    mount = Mount("m", "-O", f"{output}/")
    sh(f"echo x > mnt/.model/{name}; tensormount commit mnt; rm mnt/{name}")
    mount.kill()
    mount = Mount("m", "-O", f"{output}/")
    assert name not in os.listdir(mount / ".model")
    mount.unmount()
    assert not Path(output, name).exists()


def test_opening_a_companion_is_no_edit(model):
    mount = Mount("m", "-O", "m/")
    open(mount / ".model/config.json", "r+").close()
    assert "companions" not in mount.status()["pending"]
    sh("echo [] > m/config.json; rm mnt/d.npy")
    mount.unmount()
    assert Path("m/config.json").read_text() == "[]\n"


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("output", ["out", "m"])
def test_a_folder_and_a_file_can_replace_each_other(model, output, resume):
    mount = Mount("m", "-O", f"{output}/")
    mount.commit()
    for steps in [
        "rm -r tokenizer README.md; echo file > tokenizer; mkdir README.md; echo below > README.md/a",
        "rm -r tokenizer README.md; mkdir -p tokenizer/deep; echo x > tokenizer/deep/b; echo y > README.md",
    ]:
        sh(f"cd mnt/.model; {steps}")
        shown = read_folder("mnt/.model")
        for _ in range(2):
            if resume:
                mount.kill()
                mount = Mount("m", "-O", f"{output}/")
            mount.commit()
            assert read_folder(output) == read_folder("mnt/.model") == shown


def test_a_folder_with_anothers_file_is_not_replaced(model):
    mount = Mount("m", "-O", "m/")
    sh("touch m/tokenizer/theirs; rm -r mnt/.model/tokenizer; echo file > mnt/.model/tokenizer")
    before = read_folder("m")
    assert "tokenizer is a folder with files that are not ours" in mount.commit(code=1).stderr
    assert read_folder("m") == before


def test_a_resume_in_place_shows_a_companion_that_has_come_since(model):
    mount = Mount("m", "-O", "m/")
    sh("rm mnt/d.npy; tensormount commit mnt; echo terms > m/LICENSE")
    mount.kill()
    mount = Mount("m", "-O", "m/")
    assert (mount / "LICENSE").read_text() == "terms\n" and "beside" not in mount.unmount().stdout


def test_a_name_that_was_used_in_the_live_model_is_scratch_in_the_root(model):
    mount = Mount("m", "-O", "out/")
    sh("cd mnt; echo x > .model/tmp; mv .model/tmp .model/notes; echo secret > tmp")
    sh("cd mnt; mv notes notes~; echo edited > notes; rm notes~")
    assert "left out tmp: a scratch file" in mount.unmount(code=3).stderr
    assert not Path("out/tmp").exists() and Path("out/notes").read_text() == "edited\n"


def test_companions_do_not_resume_into_a_file(model):
    mount = Mount("m", "-O", "out/")
    sh("echo mine > mnt/.model/notes")
    mount.kill()
    assert "end the output with /" in tm("m", "mnt", "-O", "out", code=1).stderr
    Mount("m", "-O", "out/").unmount()
    assert Path("out/notes").read_text() == "mine\n"


@pytest.mark.parametrize("loss", ["rm -r $out", "mv $out away", "rm $out/*-00001-* $out/config.json"])
@pytest.mark.parametrize("output", ["out", "m"])
def test_an_output_that_was_deleted_returns_with_its_companions(model, output, loss):
    mount = Mount("m", "-O", f"{output}/")
    sh("rm mnt/d.npy; tensormount commit mnt")
    before = read_folder(output)
    sh(f"out={output}; {loss}")
    mount.unmount()
    assert read_folder(output) == before


def test_a_refused_rename_is_no_edit(model):
    mount = Mount("m", "-O", "m/")
    for old, new in [
        (".model/README.md", "x"),
        ("README.md", "x.npy"),
        (".model/README.md", ".model/tokenizer"),
    ]:
        with pytest.raises(OSError):
            os.rename(mount / old, mount / new)
    assert "companions" not in mount.status()["pending"]


def test_a_file_that_was_a_tensor_has_two_names_like_any_companion(model):
    mount = Mount("m", "-O", "out/")
    sh("cd mnt; cp d.npy t.npy; mv t.npy t; mv t README.md; rm .model/README.md; echo mine > README.md")
    mount.unmount()
    assert Path("out/README.md").read_text() == "mine\n"


def test_a_folder_whose_companions_are_gone_can_be_removed(model):
    Mount("m", "-O", "m/")
    sh("rm m/tokenizer/vocab.txt; rm -r mnt/.model/tokenizer")
    assert "tokenizer" not in os.listdir("mnt/.model")


def test_a_removal_spares_a_companion_that_came_before_a_resume(model):
    mount = Mount("m", "-O", "m/")
    os.unlink(mount / "d.npy")
    mount.kill()
    Path("m/LICENSE").write_text("terms")
    mount = Mount("m", "-O", "m/")
    os.unlink(mount / "LICENSE")
    assert "LICENSE: stays, as another program" in mount.unmount().stdout and Path("m/LICENSE").exists()


def test_in_place_it_shows_a_replacement_with_the_same_size_and_time(model):
    mount = Mount("m", "-O", "m/")
    assert (mount / "README.md").read_text() == "read me\n"
    sh("echo 'read us' > new; touch -r m/README.md new; mv new m/README.md")
    assert (mount / "README.md").read_text() == "read us\n"


def test_a_broken_config_after_a_removal_and_a_resume_leaves_the_old_one(model):
    mount = Mount("m", "-O", "m/")
    os.unlink(mount / "config.json")
    mount.kill()
    mount = Mount("m", "-O", "m/")
    (mount / "config.json").write_text("{")
    mount.unmount(code=3)
    assert Path("m/config.json").read_text() == CONFIG
