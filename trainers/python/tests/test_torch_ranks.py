"""Two ranks under `torchrun`, on one machine."""

import os
import subprocess
import sys
from pathlib import Path

import warpstore


def test_two_ranks_train_as_one_process_does(device, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*torchrun, *local, Path(__file__).with_name("ranks.py"), device, tmp_path],
        env={**os.environ, **loopback, "NCCL_IB_DISABLE": "1"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    digest = warpstore.load(tmp_path / "tables" / "0", device=device).digest()
    assert [path.read_text() for path in tmp_path.glob("digest-*")] == [str(digest)] * 2
