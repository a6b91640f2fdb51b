"""Checkpoints that are spread over the files of ranks. loaders/test_distributed.py has those of real ones."""

import json
import os
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from forge import Part, call, dcp_files, dcp_index, halves, rank_files, saved
from harness import Mount, read_folder, tm, write_folder
from hubs import REPO
from judges import BF16, all_stored, f32, load, metadata_of, npy, reference, save

ARRAYS = {"w": f32(6, 4), "b": f32(5).astype(BF16), "n": np.array(7), "e": f32(0, 3)}
PLACEMENTS = "torch.distributed.tensor.placement_types "


def packed(*arguments):
    tm("pack", *arguments, "-O", "out", "--force")
    return load("out")


def refusal(*arguments):
    done = tm("pack", *arguments, "-O", "refused", code=1)
    assert not os.path.exists("refused")
    return done.stderr


def by_rows(name):
    return None if name == "n" else [0]


def shard_files(values, boxes, ranks=2):
    """The SafeTensors form."""
    held = [{} for _ in range(ranks)]
    for name, value in values.items():
        for rank, box in enumerate(boxes(value)):
            held[rank][name] = value[*box, ...], {"saved_offsets": [s.start for s in box]}
    return {
        f"shard-{rank + 1:05}-model-00001-of-00001.safetensors": reference(
            {name: pair[0] for name, pair in own.items()},
            {
                "DCP_SHARDING_INFO": json.dumps({n: pair[1] for n, pair in own.items()}),
                "DCP_VERSION": "1.0",
                "format": "pt",
            },
        )
        for rank, own in enumerate(held)
    }


FORMS = {
    "dcp": lambda: dcp_files(ARRAYS, halves),
    "shards": lambda: shard_files(ARRAYS, halves),
    "fsdp": lambda: rank_files(ARRAYS, [4], by_rows),
}
in_each_form = pytest.mark.parametrize("form", FORMS)


def cut_up(rng, box, depth=4):
    """Boxes of any sizes, which need not form a grid."""
    axis = rng.randrange(len(box))
    if depth == 0 or box[axis].stop - box[axis].start < 2:
        return [box]
    at = rng.randrange(box[axis].start + 1, box[axis].stop)
    sides = slice(box[axis].start, at), slice(at, box[axis].stop)
    return [
        b for side in sides for b in cut_up(rng, (*box[:axis], side, *box[axis + 1 :]), rng.randrange(depth))
    ]


def random_arrays(rng, count):
    shapes = [[rng.randint(1, 9) for _ in range(rng.randint(1, 4))] for _ in range(count)]
    return {
        f"t{i}": f32(*shape, start=i).astype(rng.choice(["f4", "i8", "u1", BF16]))
        for i, shape in enumerate(shapes)
    }


@pytest.mark.threads
def test_any_range_of_any_tiling_is_that_range_of_the_whole():
    rng = random.Random(1)
    arrays = random_arrays(rng, 60) | {"large": f32(300, 1500), "deep": f32(3, 70000, 2)}

    def boxes(array):
        return rng.sample(found := cut_up(rng, tuple(slice(0, n) for n in array.shape)), len(found))

    write_folder("m", dcp_files(arrays, boxes, ranks=5))
    mount = Mount("m")

    def check(name, seed):
        array, rng = arrays[name], random.Random(seed)
        want = (array.astype("f4") if array.dtype == BF16 else array).tobytes()
        with open(mount / f"{name}.npy", "rb", buffering=0) as file:
            start = os.fstat(file.fileno()).st_size - len(want)
            for _ in range(5):
                at, size = rng.randrange(len(want)), rng.randint(1, len(want))
                assert os.pread(file.fileno(), size, start + at) == want[at : at + size]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [name for name in arrays for _ in range(3)], range(1000)))
    assert packed("m") == all_stored(arrays)


@pytest.mark.parametrize("mesh", [[1], [3], [8], [2, 2], [3, 2], [2, 1, 2]])
def test_any_placement_on_any_mesh_is_joined(mesh):
    rng = random.Random(str(mesh))
    arrays = random_arrays(rng, 40)
    placements = {n: [rng.choice([None, *range(a.ndim)]) for _ in mesh] for n, a in arrays.items()}
    write_folder("m", rank_files(arrays | {"plain": f32(3)}, mesh, placements.get))
    assert packed("m") == all_stored(arrays | {"plain": f32(3)})


@in_each_form
def test_every_command_takes_the_folder_any_file_or_all_of_them(form):
    write_folder("m", files := FORMS[form]())
    for sources in ["m"], ["m/"], *([f"m/{name}"] for name in files), [f"m/{name}" for name in files]:
        assert packed(*sources) == all_stored(ARRAYS) and metadata_of("out") == {"format": "pt"}
    tm("diff", "m", "out"), tm("check", "m"), tm("extract", "m", "x")
    assert (
        tm("cat", "m", "w", text=False, errors=None).stdout
        == Path("x/w.npy").read_bytes()
        == npy(ARRAYS["w"])
    )
    assert load(Mount("m") / ".model") == all_stored(ARRAYS)


@in_each_form
def test_it_is_read_from_the_hub(form, hub):
    hub.commit(FORMS[form]() | {"huggingface/config.json": b"{}"})
    tm("pack", f"hf://{REPO}", "-O", "out/")
    assert load("out") == all_stored(ARRAYS) and sorted(os.listdir("out")) == [
        "config.json",
        "model.safetensors",
    ]


@in_each_form
@pytest.mark.parametrize("output", ["m/", "m/huggingface/"])
def test_it_is_not_its_own_output(form, output):
    write_folder("m", FORMS[form]() | {"huggingface/config.json": "{}"})
    before = read_folder("m")
    assert "choose another" in tm("pack", "m", "-O", output, "--force", code=1).stderr
    assert read_folder("m") == before


@pytest.mark.parametrize(
    ("form", "lost", "cause"),
    [
        ("dcp", "__1_0.distcp", "__1_0.distcp, the file of a rank, which is missing"),
        ("dcp", ".metadata", "without its hidden file .metadata"),
        (
            "shards",
            "shard-00001-model-00001-of-00001.safetensors",
            "shard-00001-model-00001-of-00001.safetensors, the file of a rank",
        ),
        (
            "fsdp",
            "model_world_size_4_rank_0.pt",
            "model_world_size_4_rank_0.pt, the file of a rank, is missing",
        ),
        (
            "fsdp",
            "model_world_size_4_rank_3.pt",
            "model_world_size_4_rank_3.pt, the file of a rank, is missing",
        ),
    ],
)
def test_a_missing_rank_is_named(form, lost, cause):
    write_folder("m", FORMS[form]())
    os.unlink(f"m/{lost}")
    assert cause in refusal("m")


def test_what_a_missing_rank_spares_can_be_taken():
    write_folder("m", FORMS["dcp"]())
    os.unlink("m/__1_0.distcp")
    want = all_stored({"n": ARRAYS["n"], "e": ARRAYS["e"]})
    assert packed("m", "--salvage") == packed("m", "--exclude=[wb]") == want


def test_the_safetensors_form_says_what_it_cannot_know():
    write_folder("m", FORMS["shards"]())
    assert "see that no last one is missing" in tm("pack", "m", "-O", "out").stdout


def set_chunks(*chunks):
    return lambda tensors, places: tensors.update(w=("float32", (6, 4), list(chunks)))


def set_place(**fields):
    return lambda tensors, places: places["w", (0, 2)].update(fields)


def overlap(tensors, places):
    set_chunks(((0, 0), (6, 2)), ((0, 1), (6, 2)))(tensors, places)
    places["w", (0, 1)] = places["w", (0, 2)]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (set_chunks(((0, 0), (6, 2))), "a gap, with only 12 of its 24 elements"),
        (set_chunks(), "a gap, with only 0 of"),
        (overlap, "its chunks overlap"),
        (set_chunks(((0, 0), (6, 2)), ((0, 2), (6, 3))), "reaches outside its shape"),
        (set_chunks(((0, 0), (6, 2)), ((0, 3), (6, 1))), "does not say where"),
        (set_chunks(((0,), (6,))), "another number of axes"),
        (lambda t, p: t.update(w=("complex128", *t["w"][1:])), "no type for torch.complex128"),
        (lambda t, p: t.update(w=("float32", (1 << 62, 4), t["w"][2])), "overflow"),
        (lambda t, p: t.update(w=("int32", *t["w"][1:])), "not what the index says"),
        (set_place(transform_descriptors=["stream.zstd/1"]), "transformed, by 'stream.zstd/1'"),
        (set_place(relative_path="../secret"), "outside the folder"),
        (set_place(relative_path="/etc/passwd"), "outside the folder"),
        (set_place(offset=1 << 40), "__1_0.distcp, which is truncated"),
        (set_place(length=48), "serialization_format SAFETENSORS"),
        (set_place(length=100), "zip archive"),
    ],
)
def test_an_index_that_does_not_add_up_is_refused_by_name(edit, cause):
    write_folder("m", dcp_files(ARRAYS, halves, edit=edit))
    assert cause in (message := refusal("m")) and "'w'" in message
    assert set(packed("m", "--exclude=w")) == {"b", "n", "e"}


@pytest.mark.parametrize("form", ["dcp", "fsdp"])
def test_a_damaged_chunk_fails_its_checksum(form):
    files = FORMS[form]()
    value = np.float32(15).tobytes()
    write_folder("m", {name: data.replace(value, b"oops") for name, data in files.items()})
    assert "'w' fails its checksum" in refusal("m")


def test_a_rank_that_changes_under_a_mount_is_not_served():
    write_folder("m", FORMS["dcp"]())
    mount = Mount("m")
    Path("m/__1_0.distcp").write_bytes(bytes(os.path.getsize("m/__1_0.distcp")))
    with pytest.raises(OSError, match="Input/output"):
        np.load(mount / "w.npy")


def two_ranks(first, second):
    write_folder(
        "m",
        {
            f"model_world_size_2_rank_{r}.pt": saved({"w": w, "ok": f32(1)})
            for r, w in enumerate([first, second])
        },
    )


def part(rank, placement=0, local=None, whole=(4,), **spec):
    made = Part(f32(2) if local is None else local, whole, [placement], [2], [rank])
    made.spec |= spec
    return made


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([f32(2), f32(2) + 1], "its values conflict with those in m/model_world_size_2_rank_0.pt"),
        ([part(r, None, f32(4) + r) for r in range(2)], "its values conflict"),
        ([f32(2), f32(3)], "another type or shape"),
        ([part(0), part(1, local=f32(2).astype(BF16))], "another type or shape"),
        ([part(0), part(0)], "a gap"),
        ([part(0), part(1, local=f32(3))], "another shape than its placements give"),
        ([part(0), part(2)], "mesh"),
        ([part(0), part(1, 1)], "an axis that it lacks"),
        ([part(r, call(PLACEMENTS + "Partial")) for r in range(2)], "the placement Partial"),
        ([part(r, call("mine Ragged")) for r in range(2)], "a placement that is not torch's"),
        (
            [
                part(r, call(PLACEMENTS + "_StridedShard", state={"dim": 0, "split_factor": 2}))
                for r in range(2)
            ],
            "_StridedShard",
        ),
        ([part(r, shard_order=(call("torch E", 0, (1, 0)),)) for r in range(2)], "shard_order"),
    ],
)
def test_parts_that_cannot_be_joined_are_refused_by_name(parts, cause):
    two_ranks(*parts)
    assert cause in (message := refusal("m")) and "'w'" in message
    assert list(packed("m", "--exclude=w")) == ["ok"]


def test_salvage_takes_the_first_of_replicas_that_differ():
    two_ranks(f32(2), f32(2) + 1)
    assert "has other values" in tm("pack", "m", "-O", "out", "--salvage").stderr
    assert load("out")["w"] == all_stored({"w": f32(2)})["w"]


def test_a_rank_outside_the_mesh_adds_nothing():
    two_ranks(Part(f32(0), (4,), [0], [1], None), Part(f32(4), (4,), [0], [1], [0]))
    assert packed("m") == all_stored({"w": f32(4), "ok": f32(1)})


def test_ranks_of_any_names_are_joined_when_all_are_named():
    write_folder("m", {f"{rank}.pt": data for rank, data in enumerate(FORMS["fsdp"]().values())})
    assert "as when the file of a rank is missing" in refusal("m/0.pt")
    assert packed(*sorted(Path("m").iterdir())) == all_stored(ARRAYS)


def test_other_values_of_an_index_are_metadata_or_are_named():
    values = {
        "model/w": f32(4),
        "step": 3,
        "note": "text",
        "more": {"t": f32(2)},
        "model/l._extra_state": call("_io BytesIO"),
    }
    write_folder("m", dcp_files(values, halves))
    assert "'model/l._extra_state' is ignored: it is a BytesIO" in tm("pack", "m", "-O", "out").stderr
    assert load("out") == all_stored({"model/w": f32(4), "more/t": f32(2)})
    assert metadata_of("out") == {"format": "pt", "step": "3"}


def test_many_ranks_need_few_descriptors():
    write_folder("m", rank_files({"w": f32(300, 2)}, [300], by_rows))
    tm("pack", "m", "-O", "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert load("out") == all_stored({"w": f32(300, 2)})


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: os.truncate("m/.metadata", (512 << 20) + 1), "512 MiB"),
        (lambda: Path("m/.metadata").write_bytes(dcp_index({"x" * 1025: None}, {})), "1,024 bytes"),
    ],
)
def test_the_limits_of_an_index(make, limit):
    write_folder("m", FORMS["dcp"]())
    make()
    assert limit in refusal("m")


ZERO, PARALLEL = "DeepSpeed ZeRO", "tensor- or pipeline-parallel"
W = {"module": {"w": f32(2)}}


@pytest.mark.parametrize(
    ("files", "what"),
    [
        ({f"zero_pp_rank_{r}_mp_rank_00_model_states.pt": W for r in range(2)}, ZERO),
        ({"x.pt": W | {"ds_config": {"zero_optimization": {"stage": 3}}, "param_shapes": []}}, ZERO),
        ({"x.pt": {"optimizer_state_dict": {"single_partition_of_fp32_groups": {0: f32(2)}}}}, ZERO),
        ({"x.pt": W | {"mp_world_size": 2}}, PARALLEL),
        (
            {
                "x.pt": {
                    "model": W,
                    "args": call("argparse Namespace", state={"tensor_model_parallel_size": 2}),
                }
            },
            PARALLEL,
        ),
        ({f"mp_rank_0{r}/model_optim_rng.pt": W for r in range(2)}, PARALLEL),
        ({"mp_rank_00_000/model_optim_rng.pt": W}, PARALLEL),
        ({f"layer_01-model_0{r}-model_states.pt": W for r in range(2)}, PARALLEL),
        ({f"consolidated.0{r}.pth": W for r in range(2)}, PARALLEL),
        (
            {
                "mp_rank_00_model_states.pt": W
                | {"mp_world_size": 1, "ds_config": {"zero_optimization": {"stage": 2}}}
            },
            None,
        ),
        ({"mp_rank_00/model_optim_rng.pt": W}, None),
        ({"consolidated.00.pth": W}, None),
    ],
)
def test_parts_that_look_whole_are_refused_as_what_they_are(files, what):
    write_folder("m", {name: saved(value) for name, value in files.items()})
    for source in "m", *(f"m/{name}" for name in files):
        assert (what or "") in tm("ls", source, code=int(bool(what))).stderr
    assert ("are not whole" in tm("ls", "m", "--salvage").stderr) == bool(what)


@pytest.mark.parametrize(
    ("place", "config", "taken"),
    [
        ("m", "m", True),
        ("m", "m/huggingface", True),
        ("m/step/actor", "m/step/actor/huggingface", True),
        ("m/pytorch_model_fsdp_0", "m", True),
        ("m", ".", False),
    ],
)
@in_each_form
def test_its_config_is_found_and_the_trainers_state_stays(form, place, config, taken):
    write_folder(place, FORMS[form]() | {"optim_world_size_1_rank_0.pt": saved({"m": f32(1)})})
    write_folder("m/optimizer_0", dcp_files({"m": f32(2)}, halves))
    write_folder(config, {"config.json": "{}", "tokenizer.json": "{}"})
    write_folder("m", {"data.pt": saved({"seen": f32(1)})})
    tm("pack", "m", "-O", "out/")
    assert load("out") == all_stored(ARRAYS)
    assert set(os.listdir("out")) == {"model.safetensors", *["config.json", "tokenizer.json"] * taken}
    assert tm("ls", "m/optimizer_0").stdout.startswith("m ")


def test_a_model_that_was_joined_already_wins():
    write_folder("m/sharded", FORMS["shards"]())
    write_folder("m", FORMS["dcp"]())
    want = save("m/model.safetensors", {"done": f32(2)})
    assert packed("m") == want


def test_a_model_in_another_branch_of_the_folder_is_a_choice():
    write_folder("m/pytorch_model_fsdp_0", FORMS["dcp"]())
    want = save("m/reference/model.safetensors", {"w": f32(2)})
    assert "both the distributed checkpoint m/pytorch_model_fsdp_0 and m/reference/model" in refusal("m")
    write_folder("m", {"model_index.json": "{}"})
    assert packed("m") == want


@pytest.mark.parametrize("lost", ["shard-00002-model-00002", "shard-0000?-model-00002"])
def test_each_rank_has_all_its_shards(lost):
    for part in 1, 2:
        files = shard_files({f"w{part}": f32(4)}, halves)
        write_folder("m", {n.replace("1-of-00001", f"{part}-of-00002"): data for n, data in files.items()})
    assert len(packed("m")) == 2
    for path in Path("m").glob(f"{lost}*"):
        path.unlink()
    assert "model-00002-of-00002.safetensors, the file of a rank, is missing" in refusal("m")


def test_an_adapter_gets_the_name_that_its_loader_wants():
    write_folder(
        "m/pytorch_model_fsdp_0", dcp_files({"model/base_model.model.a.lora_A.weight": f32(2, 2)}, halves)
    )
    write_folder("m", {"adapter_config.json": "{}"})
    tm("pack", "m", "-O", "out/")
    assert sorted(os.listdir("out")) == ["adapter_config.json", "adapter_model.safetensors"]


def test_no_file_of_a_rank_is_an_output():
    write_folder("m/dcp", FORMS["dcp"]())
    write_folder("m", {"config.json": "{}"})
    assert "choose another" in tm("pack", "m", "-O", "m/dcp/__1_0.distcp", "--force", code=1).stderr


def test_a_model_is_made_of_one_step():
    for step in 1, 2:
        write_folder(f"run/step-{step}", FORMS["dcp"]())
    assert "there are 2: run/step-1/, run/step-2/; name one" in tm("pack", "run", "-O", "out/", code=1).stderr
    assert np.array_equal(np.load(Mount("run") / "step-2/w.npy"), ARRAYS["w"])
    assert not os.path.exists("out")
