"""The helper that keeps a server card's clocks up, with a stand-in for CUDA."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

import shaderloom as sl
from shaderloom.runtime import backends
from shaderloom.runtime.backends import clocks, cuda_context, vulkan
from shaderloom.tools.profiles import load_profile

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it forks, and signals")

STAND_IN = """
import os, pathlib, sys
pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
os.close(1)
sys.stdin.buffer.read()
"""


@pytest.fixture
def pid_file(tmp_path, monkeypatch):
    """Makes every device start a helper, which writes its process id to this file."""
    (tmp_path / "helper.py").write_text(STAND_IN)
    monkeypatch.setattr(clocks, "PROGRAM", tmp_path / "helper.py")
    monkeypatch.setattr(clocks, "idles", lambda info: True)
    monkeypatch.setattr(clocks, "_holds", type(clocks._holds)())
    return tmp_path / "pid"


def opened(**options):
    device = sl.Device(adapter=0, **options)
    device.context.wait_for_clocks()
    return device


def test_devices_share_a_helper_that_ends_with_the_last(pid_file):
    first = opened()
    pid = int(pid_file.read_text())
    with opened():
        first.close()
        assert int(pid_file.read_text()) == pid
        os.kill(pid, 0)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_it_can_be_turned_off(pid_file, monkeypatch):
    opened(hold_clocks=False).close()
    monkeypatch.setenv("SHADERLOOM_HOLD_CLOCKS", "0")
    opened().close()
    assert not pid_file.exists()


def test_a_helper_that_finds_no_card_is_harmless(pid_file, monkeypatch):
    monkeypatch.setattr(clocks, "PROGRAM", cuda_context.__file__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with opened() as device:
        assert sl.ops.neg(device.tensor([2.0])).numpy() == -2


def test_a_forked_child_does_not_keep_the_helper_alive(tmp_path):
    """The child reads the helper's last word, which comes only if the parent's death ends it."""
    os.mkfifo(fifo := tmp_path / "fifo")
    (tmp_path / "helper.py").write_text(f"{STAND_IN}open({str(fifo)!r}, 'w').write('ended')")
    program = f"""
import os, signal
from shaderloom.runtime.backends import clocks
clocks.PROGRAM = {str(tmp_path / "helper.py")!r}
held = clocks.hold("card", "")
held.wait()
if os.fork() == 0:
    signal.alarm(30)
    del held
    print(open({str(fifo)!r}).read(), flush=True)
os._exit(0)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"ended\n"


def test_only_server_cards_need_it():
    h100 = load_profile("h100")
    assert clocks.idles(h100)
    assert not clocks.idles(replace(h100, name="NVIDIA GeForce RTX 4090"))
    assert not clocks.idles(load_profile("amd_rdna3"))


def test_twin_cards_are_told_apart_by_uuid(monkeypatch):
    h100 = load_profile("h100")
    monkeypatch.setattr(backends, "list_adapters", lambda _: [load_profile("h200"), h100, h100])
    monkeypatch.setattr(vulkan, "uuids", lambda name: ["aa", "bb"])
    monkeypatch.setattr(clocks, "hold", lambda name, uuid: uuid)
    assert [backends.hold_clocks(index, h100) for index in (1, 2)] == ["aa", "bb"]


def test_vulkan_gives_a_uuid():
    try:
        name = backends.list_adapters("vulkan")[0].name
    except sl.Error as error:
        pytest.skip(str(error))
    assert len(bytes.fromhex(vulkan.uuids(name)[0])) == 16
