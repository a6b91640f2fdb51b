"""Four real ranks that save checkpoints, over gloo on loopback: ranks.py FOLDER [model].
Without the model it needs only torch, from 2.5 on."""

import itertools
import os
import sys
import traceback
import warnings

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WORLD = 4


def every_placement():
    line = init_device_mesh("cpu", (WORLD,))
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b"))
    state = {"plain": torch.rand(3, 5).T, "scalar": distribute_tensor(torch.rand(()), line, [Replicate()])}
    dtypes = itertools.cycle([torch.float32, torch.bfloat16, torch.int64])
    for shape in (8, 4), (7, 5), (5, 3, 2), (2, 9), (1,):
        for name, mesh in {"line": line, "grid": grid, "side": grid["b"]}.items():
            for placements in itertools.product(
                [Replicate(), *map(Shard, range(len(shape)))], repeat=mesh.ndim
            ):
                whole = (torch.rand(shape) * 100).to(next(dtypes))
                state[f"{name} {shape} {placements}"] = distribute_tensor(whole, mesh, placements)
    return state


def fsdp_over_tensor_parallelism():
    """That is where strided shards come from."""
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    net = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Linear(8, 12))
    parallelize_module(net, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    state = fully_shard(net, mesh=mesh["dp"]).state_dict()
    assert "Strided" in repr(type(state["0.weight"].placements[0]))
    return state


def save_ranks(folder, state, stem="model"):
    os.makedirs(folder, exist_ok=True)
    torch.save(state, f"{folder}/{stem}_world_size_{WORLD}_rank_{dist.get_rank()}.pt")


def save_tensors():
    state = every_placement() | fsdp_over_tensor_parallelism()
    save_ranks("fsdp", state)
    save_ranks(
        "partial", {"w": DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (WORLD,)), [Partial()])}
    )
    dcp.save({"model": state, "step": 3, "list": [torch.ones(2), {"lr": 0.5}]}, checkpoint_id="dcp")
    dcp.save(state, storage_writer=dcp.FileSystemWriter("files", single_file_per_rank=False))
    if torch.__version__ >= "2.10":
        dcp.save(state, checkpoint_id="apart", use_collectives=False)
        state["plain"] = state["plain"].contiguous()
        dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter("shards", save_distributed=True))
    whole = {name: t.full_tensor() if isinstance(t, DTensor) else t for name, t in state.items()}
    if dist.get_rank() == 0:
        torch.save(whole, "whole.pt")
        dcp_to_torch_save("dcp", "converted.pt")


def save_a_run(model):
    """One step of FSDP2, saved as verl and as the Trainer of transformers do."""
    from torch.distributed.checkpoint.state_dict import get_state_dict

    mesh = init_device_mesh("cpu", (WORLD,))
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    tokens = torch.tensor([[1, 2, 3 + dist.get_rank()]])
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    save_ranks("verl/actor", weights)
    save_ranks("verl/actor", optimizer.state_dict(), "optim")
    dcp.save({"model": weights}, checkpoint_id="trainer/pytorch_model_fsdp_0")
    dcp.save({"optimizer": moments}, checkpoint_id="trainer/optimizer_0")
    dcp.save({"app": {"model": weights, "optim": moments}}, checkpoint_id="app")
    whole = {name: tensor.full_tensor() for name, tensor in weights.items()}
    if dist.get_rank() == 0:
        torch.save(whole, "trained.pt")
        for folder in "verl/actor/huggingface", "trainer", "app":
            model.config.save_pretrained(folder)


def be(rank, model):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=WORLD)
    save_tensors()
    if model:
        save_a_run(model)
    dist.barrier()


def main(folder, *with_model):
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.chdir(folder)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = None
    if with_model:
        import transformers

        sizes = dict(hidden_size=18, intermediate_size=21, num_hidden_layers=2, num_attention_heads=3)
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, **sizes))
    for rank in range(WORLD):
        if os.fork() == 0:
            try:
                be(rank, model)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
    sys.exit(sum(os.wait()[1] != 0 for _ in range(WORLD)))


if __name__ == "__main__":
    main(*sys.argv[1:])
