"""What the package links and imports, and its command."""

import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import warpstore

COMMAND = [sys.executable, "-m", "warpstore"]


def run(*words):
    return subprocess.run(words, capture_output=True, text=True, check=False)


@pytest.mark.skipif(not shutil.which("readelf"), reason="there is no readelf")
def test_the_extension_neither_links_nor_exports_the_driver():
    listing = run("readelf", "-dW", "--dyn-syms", warpstore._native.__file__).stdout
    assert "PyInit__native" in listing
    for name in ["libcuda", "libtorch", "libnccl", " cu"]:
        assert name not in listing


def test_numpy_is_enough():
    script = "import sys; sys.modules['torch'] = None; import warpstore; "
    done = run(sys.executable, "-c", script + "print(warpstore.Table(2).lookup([1]))")
    assert done.stdout == "[[0. 0.]]\n", done.stderr


def test_the_command_has_the_version_and_the_exit_statuses(tmp_path):
    assert run(*COMMAND, "--version").stdout == f"warpstore {warpstore.__version__}\n"
    assert run(*COMMAND, "--no-such-flag").returncode == 2
    failed = run(*COMMAND, "inspect", tmp_path / "absent")
    assert (failed.returncode, "absent" in failed.stderr) == (1, True)


def test_a_model_of_the_command_loads(device, tmp_path):
    data, model = tmp_path / "clicks.csv", tmp_path / "model"
    data.write_text("click,user\n" + "1,ann\n0,bob\n" * 50)
    flags = ["--data", data, "--label", "click", "--save", model, "--device", device]
    trained = run(*COMMAND, "train", *flags, "--json")
    assert trained.returncode == 0, trained.stderr
    assert json.loads(trained.stdout.splitlines()[-1])["device"] == device
    table = warpstore.load(model, device=device)
    keys, rows = table.export()
    assert len(keys) == len(table) >= 2
    np.testing.assert_array_equal(table.lookup(keys, slot=0), rows)


@pytest.mark.skipif(
    signal.getsignal(signal.SIGINT) is signal.SIG_IGN, reason="Ctrl-C is ignored here"
)
def test_ctrl_c_ends_the_command_and_leaves_no_file(tmp_path):
    words = ["generate", "--rows", "100000000", "--out", tmp_path / "clicks.txt"]
    with subprocess.Popen([*COMMAND, *words]) as command:
        try:
            while command.poll() is None and not any(tmp_path.iterdir()):
                time.sleep(0.01)
            command.send_signal(signal.SIGINT)
            assert command.wait(30) == -signal.SIGINT
        finally:
            command.kill()
    assert not any(tmp_path.iterdir())
