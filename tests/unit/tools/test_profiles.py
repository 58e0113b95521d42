"""Reading device profiles."""

from dataclasses import replace
from pathlib import Path

import pytest

import shaderloom as sl
from shaderloom.tools.profiles import FOLDER, load_profile, write_profile

AMD = (FOLDER / "amd_rdna3" / "profile.toml").read_text()


def test_matrices_are_listed_by_shape_and_square_ones_by_size():
    assert load_profile("h100").matrix_sizes == (16,)
    assert load_profile("intel_arc").matrix_sizes == ()
    assert load_profile("h100").matrix_shapes == (16, 16, 16, 16, 8, 16, 16, 8, 8)


def test_a_file_gives_the_same_device_as_its_name(tmp_path):
    (path := tmp_path / "mine.toml").write_text(AMD)
    device = load_profile(str(path))
    assert device == load_profile("amd_rdna3")
    assert (device.subgroup_size, device.max_workgroup_size) == (64, (1024, 1024, 1024))
    assert isinstance(device.features, frozenset)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "`format` is 2"),
        ("multiprocessors", "cores", "`cores` is not a field"),
        ("multiprocessors = 96", "", "`multiprocessors`: Field required"),
        ("= 96", '= "many"', "`multiprocessors`: Input should be a valid integer"),
        ("[[16, 16, 16]]", "[16]", "`matrix_shapes`"),
        ("= 96", "=", "cannot be read"),
        ("= 96", "= 0", "`multiprocessors` cannot be under 1"),
        ('"vulkan"', '"metal"', "`backend` is vulkan or wgpu"),
        ("min_subgroup_size = 64", "min_subgroup_size = 128", "at most `subgroup_size`"),
        ('"radeon"', '"../radeon"', "`mesa.driver`"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(AMD.replace(old, new))
    with pytest.raises(sl.Error, match=f"mine.toml: .*{message}"):
        load_profile(path)


def test_a_written_profile_gives_the_device_back_and_replaces_no_file(tmp_path):
    device = replace(load_profile("h100"), name='a "GPU"\n[mesa] \\ \x7f \U0001f600')
    write_profile(device, path := tmp_path / "mine.toml")
    assert load_profile(path) == device
    with pytest.raises(sl.Error, match="exists already"):
        write_profile(load_profile("webgpu"), path)
    assert load_profile(path) == device


def test_a_profile_of_format_1_still_opens():
    device = load_profile(Path(__file__).parents[2] / "frozen" / "profile_1" / "lavapipe.toml")
    assert (device.backend, device.kind, device.subgroup_size) == ("vulkan", "cpu", 8)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(sl.Error, match=r"no profile `amd`.*amd_rdna3"):
        load_profile("amd")


@pytest.mark.parametrize(
    "change", [{"vendor": "apple"}, {"driver": "MoltenVK 1.4"}, {"driver": "AMD on Metal"}]
)
def test_metal_is_held_to_the_threads_that_every_pipeline_has(change):
    device = load_profile("amd_rdna3")
    assert device.max_workgroup_threads == 1024
    assert replace(device, **change).max_workgroup_threads == 256
