"""Two processes, each with half of the batch, must train as one does with all of it."""

import datetime

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.fsdp import fully_shard

from tests.torch_ext.nn.models import Everything, perturb, train

FULL = StateDictOptions(full_state_dict=True)


def new_model():
    torch.manual_seed(0)
    return perturb(Everything())


def trained(model, batch=slice(None)):
    train(model, torch.optim.SGD(model.parameters(), 0.01), 2, batch)
    return model


def sharded(model):
    mesh = dist.init_device_mesh("cpu", (2,))
    for module in (model.transformer, model.field, model.features, model):
        fully_shard(module, mesh=mesh)
    return model


def worker(rank, folder):
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    patience = datetime.timedelta(minutes=5)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=patience)
    half = slice(2 * rank, 2 * rank + 2)
    ddp = trained(torch.nn.parallel.DistributedDataParallel(new_model()), half)
    fsdp = trained(sharded(new_model()), half)
    states = {"ddp": ddp.module.state_dict(), "fsdp": get_model_state_dict(fsdp, options=FULL)}

    from_shards, from_whole = sharded(Everything()), sharded(Everything())
    dcp.save(get_model_state_dict(fsdp), checkpoint_id=folder / "shards")
    shards = get_model_state_dict(from_shards)
    dcp.load(shards, checkpoint_id=folder / "shards")
    set_model_state_dict(from_shards, shards)
    set_model_state_dict(from_whole, dict(states["fsdp"]), options=FULL)

    with torch.device("meta"):
        reset = Everything()
    sharded(reset).to_empty(device="cpu")
    for layer in reset.children():
        layer.reset_parameters()

    for name, model in {"shards": from_shards, "whole": from_whole, "reset": reset}.items():
        states[name] = get_model_state_dict(model, options=FULL)
    torch.save(states, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    torch.multiprocessing.spawn(worker, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_training_matches_one_process(states, wrapper):
    expected = trained(new_model()).state_dict()
    for state in states:
        model = Everything()
        model.load_state_dict(state[wrapper])
        torch.testing.assert_close(model.state_dict(), expected)


@pytest.mark.parametrize("source", ["shards", "whole"])
def test_a_sharded_model_loads_a_checkpoint(states, source):
    torch.testing.assert_close(states[0][source], states[0]["fsdp"], atol=0, rtol=0)


def test_a_sharded_model_resets_to_the_identity(states):
    assert states[0]["reset"]["transformer.head.bias"].tolist() == [1, 0, 0, 0, 1, 0]
