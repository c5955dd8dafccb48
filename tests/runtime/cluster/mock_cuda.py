"""Our GPU transports against vLLM's own IPC and NCCL engines, with only the calls into CUDA mocked. Run as a script."""

import os
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from torch.testing import assert_close
from vllm.device_allocator import alloc_conf
from vllm.distributed.weight_transfer import ipc_engine, nccl_common

from verlc_runtime.rollout import receiver, transport

EXPERTS = torch.randn(4, 6, 2).bfloat16()
WEIGHTS = {"first": EXPERTS[1], "transposed": EXPERTS[2].T}
PARALLEL = SimpleNamespace(data_parallel_index=0, world_size=2, rank=1)


def engine(kind, device):
    return kind(None, SimpleNamespace(parallel_config=PARALLEL, model_config=None), device, torch.nn.Module())


def through_ipc():
    def rebuild(tensor, *rest):
        assert (rest[5], tensor.untyped_storage().nbytes()) == (3, 48)
        return tensor

    with (
        patch.object(transport, "reduce_tensor", lambda tensor: (None, (tensor, *[None] * 14))),
        patch.object(ipc_engine, "rebuild_cuda_tensor", rebuild),
    ):
        worker = engine(receiver.SharedDevice, torch.device("cuda", 3))
        worker.init_transfer_engine(worker.parse_init_info({"packed": False}))
        settings = "expandable_segments:True,max_split_size_mb:512"
        with (
            patch.dict(os.environ, PYTORCH_CUDA_ALLOC_CONF=settings),
            patch.object(alloc_conf, "set_alloc_conf") as set_to,
        ):
            info = transport.CudaIpc().export(WEIGHTS)
        assert [call.args[0] for call in set_to.call_args_list] == [settings.replace("True", "False"), settings]
        return worker.fetch(info)


def through_nccl():
    wire, joined = SimpleQueue(), []

    def join(address, port, rank, size, device):
        def broadcast(tensor, src, stream):
            assert (src, tensor.is_contiguous()) == (0, True)
            tensor.copy_(wire.get_nowait()) if rank else wire.put(tensor)

        joined.append((address, port, rank, size))
        return SimpleNamespace(broadcast=broadcast, destroy=lambda: None)

    rendezvous = {"master_address": "127.0.0.1", "master_port": 1, "world_size": 5}
    with patch.object(nccl_common, "stateless_init_process_group", join):
        source = transport.Broadcast(rendezvous, torch.device("cuda", 0))
        worker = engine(receiver.OwnDevice, torch.device("cuda", 1))
        worker.init_transfer_engine(worker.parse_init_info({**rendezvous, "rank_offset": 3, "packed": False}))
    assert joined == [("127.0.0.1", 1, 0, 5), ("127.0.0.1", 1, 4, 5)]
    worker.device, info = torch.device("cpu"), source.export(WEIGHTS)
    source.send()
    return worker.fetch(info)


if __name__ == "__main__":
    in_cuda = ("synchronize", "current_device", "get_device_properties", "current_stream", "stream")
    in_accelerator = ("synchronize", "current_device_index", "current_stream")
    with (
        patch.multiple(torch.cuda, **{name: MagicMock() for name in in_cuda}),
        patch.multiple(torch.accelerator, **{name: MagicMock() for name in in_accelerator}),
    ):
        assert_close([through_ipc(), through_nccl()], [WEIGHTS, WEIGHTS])
