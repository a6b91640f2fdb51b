"""Distributed checkpoints, each made by a process of its own: ranks.py AXIS.dcp | RANKS.index | RANKS.fsdp"""

import os
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from data import MIB, floats
from torch.distributed.checkpoint import filesystem, metadata
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

RANKS, TENSORS = 8, 1000


def make_dcp(folder: str) -> None:
    """2 GiB, saved by real ranks."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    axis, store = int(Path(folder).stem), f"file://{os.path.abspath(folder)}.store"
    for rank in range(RANKS):
        if os.fork() == 0:
            dist.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)
            mesh = init_device_mesh("cpu", (RANKS,))
            parts = (
                torch.from_numpy(floats(64 * MIB, n)).chunk(RANKS, axis)[rank].clone() for n in range(32)
            )
            state = {f"w{n}": DTensor.from_local(part, mesh, [Shard(axis)]) for n, part in enumerate(parts)}
            dcp.save(state, checkpoint_id=folder)
            dist.barrier()
            os._exit(0)
    sys.exit(sum(os.wait()[1] != 0 for _ in range(RANKS)))


def make_index(folder: str) -> None:
    """Only the index is real, as opening reads nothing else."""
    ranks, length, tensors, places = int(Path(folder).stem), 2000, {}, {}
    for number in range(TENSORS):
        name = f"layers.{number}.weight"
        chunks = [metadata.ChunkStorageMetadata(torch.Size([r, 0]), torch.Size([1, 8])) for r in range(ranks)]
        tensors[name] = metadata.TensorStorageMetadata(
            metadata.TensorProperties(), torch.Size([ranks, 8]), chunks
        )
        for rank, chunk in enumerate(chunks):
            place = filesystem._StorageInfo(sys.intern(f"__{rank}_0.distcp"), number * length, length)
            places[metadata.MetadataIndex(name, chunk.offsets, rank)] = place
    os.mkdir(folder)
    Path(folder, ".metadata").write_bytes(pickle.dumps(metadata.Metadata(tensors, storage_data=places)))
    for rank in range(ranks):
        with open(f"{folder}/__{rank}_0.distcp", "wb") as file:
            file.truncate(TENSORS * length)


def make_fsdp(folder: str) -> None:
    """One process stands for each rank in turn."""
    ranks = int(Path(folder).stem)
    dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    mesh = init_device_mesh("cpu", (ranks,))
    state = {
        f"layers.{n}.weight": DTensor.from_local(torch.rand(1, 8), mesh, [Shard(0)]) for n in range(TENSORS)
    }
    os.mkdir(folder)
    for rank in range(ranks):
        mesh._coordinate_on_dim = (rank,)
        torch.save(state, f"{folder}/model_world_size_{ranks}_rank_{rank}.pt")


if __name__ == "__main__":
    globals()[f"make_{Path(sys.argv[1]).suffix[1:]}"](sys.argv[1])
