"""Random Vulkan devices that only answer questions, as Python and the C++ executor see them.

As a script, it takes the library built from cpp_program/adapters.cpp, fails if the two differ, and
prints the features that it came across. It replaces Python's Vulkan, so it needs its own process.
"""

import ctypes
import json
import sys
from dataclasses import asdict
from itertools import product
from random import Random
from types import SimpleNamespace

from shaderloom.runtime.backends import clocks
from shaderloom.runtime.backends.protocol import PipelineSource
from shaderloom.runtime.backends.vulkan import adapter, api, features, matrices, pipelines
from shaderloom.runtime.backends.vulkan.api import NULL, ffi, structure_type, version

GROUPS = {int(ffi.cast("int *", features._blank(group))[0]): group for group in features._GROUPS}
COUNTS = ["VK_NV_shader_sm_builtins", *(f"VK_AMD_shader_core_properties{n}" for n in ("", "2"))]
NAMES = [b"H100", b"GeForce RTX 4090", b"RTX PRO 6000 Server Edition"]
VENDORS = [0x1002, 0x1010, 0x1022, 0x106B, 0x10DE, 0x13B5, 0x1AE0, 0x5143, 0x8086, 0x10005, 7]
FLEXIBLE = "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV"


def chained(head):
    """The type of each struct in a chain, and its address."""
    while head:
        yield int(ffi.cast("int *", head)[0]), head
        head = ffi.cast("VkBaseOutStructure *", head).pNext


def flags(head):
    """Each feature that a chain of structs has a place for, and that place."""
    for kind, struct in chained(head):
        if kind == structure_type("VkPhysicalDeviceFeatures2"):
            core = ffi.cast("VkPhysicalDeviceFeatures2 *", struct)
            yield from ((name, ffi.addressof(core, "features", name)) for name in features._CORE)
            continue
        group = GROUPS[kind]
        name = "VkBaseOutStructure" if group.names == features.MATRIX2 else group.struct
        yield from (
            (n, features._flag(group, ffi.cast(f"{name} *", struct), n)) for n in group.names
        )


def words(struct, values):
    """Fills a struct that has only 32-bit words after its header."""
    after = ffi.cast("uint32_t *", ffi.cast("VkBaseOutStructure *", struct) + 1)
    after[0 : len(values)] = values


def listing(items, fill):
    def call(*arguments):
        count, out = arguments[-2:]
        count[0] = len(items)
        for index, item in enumerate(items if out else ()):
            fill(out, index, item)
        return 0

    return call


def assign(out, index, item):
    out[index] = item


def device(random):
    """Vulkan's functions for one device, by name. `created` gets what it is opened with."""
    pick = random.choice

    def some(items, share=0.97):
        return [item for item in items if random.random() < share]

    api_version = version(1, pick([1, 2, 3, 3, 3, 4]))
    extensions = some([group.extension for group in features._GROUPS], 0.9) + some(COUNTS, 0.3)
    extensions += some(["VK_KHR_portability_subset"], 0.1)
    offered = some([*features._CORE, *(name for group in features._GROUPS for name in group.names)])
    if api_version >= version(1, 3):
        offered += ["subgroupSizeControl", "maintenance4"]  # it must have these
    fewest, size, most = pick([(32, 32, 32), (32, 64, 64), (8, 32, 32), (64, 64, 128), (4, 4, 4)])
    limits = {
        "maxComputeSharedMemorySize": pick([16384, 49152]),
        "maxComputeWorkGroupInvocations": pick([256, 1024]),
        "maxComputeWorkGroupSize": [1024, 512, 64],
        "maxComputeWorkGroupCount": [2**31 - 1, 65535, 65536],
        "maxPerStageDescriptorStorageBuffers": pick([8, 1 << 20]),
        "maxDescriptorSetStorageBuffers": pick([24, 1 << 20]),
        "maxPerStageResources": 128,
        "maxStorageBufferRange": pick([1 << 27, 2**32 - 1]),
        "maxImageDimension2D": 16384,
        "maxImageDimension3D": 2048,
    }
    properties = {
        "apiVersion": api_version,
        "vendorID": pick(VENDORS + [0x10DE] * 5),
        "deviceName": pick(NAMES),
    }
    properties |= {"deviceType": random.randrange(5), "limits": limits}
    stages = [pick([0x20] * 9 + [0x10]) for _ in range(3)]
    more = {
        "SubgroupProperties": [size, stages[0], pick([0xFF] * 8 + [0xBF, 0x3F])],
        "SubgroupSizeControlProperties": [fewest, most, pick([4, 16, 64]), stages[1]],
        "CooperativeMatrixPropertiesKHR": [stages[2]],
        "Maintenance3Properties": [0, 0, pick([1 << 30, 2**32 - 4]), 0],
        "Maintenance4Properties": [pick([1 << 31, 2**32 - 1]), pick([0, 1])],
        "ShaderSMBuiltinsPropertiesNV": [132],
        "ShaderCoreProperties2AMD": [0, 60],
        "ShaderCorePropertiesAMD": [4, 2, 10],
    }
    more = {structure_type(f"VkPhysicalDevice{name}"): values for name, values in more.items()}
    more[matrices._LIMITS_TYPE] = [pick([128, 256, 256]), pick([128, 512, 512]), 0]
    halves, bytes_ = [0, 0, 1, 1], [3, 3, 5, 5]
    shapes = [(16, 16, 16), (16, 8, 16), (16, 8, 8), (8, 8, 8), (8, 16, 16), (16, 16, 32)]
    fixed = [[*s, *t, pick([0, 1]), 3] for s in shapes for t in (halves, halves, [0] * 4, bytes_)]
    flexible = [[32, pick([16, 32, 32, 64]), 16, *halves, 0, 2, n] for n in (64, 128, 256)]
    heap = pick([1 << 30, 80 << 30])
    memory = {"memoryTypeCount": 2, "memoryTypes": [(6, 0), (1, 1)]}
    memory |= {"memoryHeapCount": 2, "memoryHeaps": [(1 << 40, 0), (heap, 1)]}
    families = [{"queueFlags": 4}, {"queueFlags": 3, "timestampValidBits": pick([0, 64])}]
    created = []

    def products(items):
        def fill(out, index, item):
            words(ffi.cast("char *", out) + index * 56, item)

        return listing(items, fill)

    def get_properties(_, head):
        for kind, struct in chained(head):
            words(struct, more.get(kind, []))

    def get_features(_, head):
        for name, flag in flags(head):
            flag[0] = name in offered

    def create_device(_, info, __, handle):
        names = map(
            api.text,
            info.ppEnabledExtensionNames[0 : info.enabledExtensionCount]
            if info.enabledExtensionCount
            else (),
        )
        family = info.pQueueCreateInfos.queueFamilyIndex
        created.extend(
            [{name for name, flag in flags(info.pNext) if flag[0]}, sorted(names), family]
        )
        return 0

    def instance_version(found):
        found[0] = version(1, 4)
        return 0

    return SimpleNamespace(
        created=created,
        vkEnumerateInstanceVersion=instance_version,
        vkEnumerateInstanceExtensionProperties=listing([], assign),
        vkCreateInstance=lambda *_: 0,
        vkDestroyInstance=lambda *_: None,
        vkCreateDevice=create_device,
        vkGetDeviceProcAddr=lambda *_: NOTHING,
        vkEnumeratePhysicalDevices=listing([ffi.cast("VkPhysicalDevice", 1)], assign),
        vkEnumerateDeviceExtensionProperties=listing([(e.encode(), 1) for e in extensions], assign),
        vkGetPhysicalDeviceProperties=lambda _, out: assign(out, 0, properties),
        vkGetPhysicalDeviceProperties2=get_properties,
        vkGetPhysicalDeviceFeatures2=get_features,
        vkGetPhysicalDeviceMemoryProperties=lambda _, out: assign(out, 0, memory),
        vkGetPhysicalDeviceQueueFamilyProperties=lambda *a: listing(families, assign)(*a) or None,
        **{matrices._FIXED: products(some(fixed, 0.5)), FLEXIBLE: products(flexible)},
    )


NOTHING = ffi.callback("void(void)", lambda: None)


def install(fake):
    """Makes it Python's Vulkan, and gives its loader for C++."""
    callbacks = {}

    def find(_, name):
        name = name.decode() if isinstance(name, bytes) else api.text(name)
        if name not in callbacks:
            kind = matrices._FIXED if name == FLEXIBLE else name
            callbacks[name] = ffi.callback(f"PFN_{kind}", getattr(fake, name))
        return ffi.cast("PFN_vkVoidFunction", callbacks[name])

    fake.vkGetInstanceProcAddr = find
    for module in (api, adapter, features, matrices):
        module.lib = fake
    return ffi.callback("PFN_vkGetInstanceProcAddr", find)


def python_fit(own, feature, x, y):
    source = PipelineSource("", 0, b"", (), 0, 0, (), (x, y, 1), frozenset({feature} - {""}))
    if pipelines._device_problem(source, own):
        return -1
    stage = pipelines._stage(source, NULL, own)
    kind = "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *"
    lanes = ffi.cast(kind, stage.pNext).requiredSubgroupSize if stage.pNext else 0
    return 2 * lanes + (stage.flags == api.STAGE_REQUIRE_FULL_SUBGROUPS_BIT)


def compare(library, seed):
    fake = device(Random(seed))
    loader = install(fake)
    (own,) = adapter.find_adapters(NULL, version(1, 3))
    described = json.loads(library.describe(ctypes.c_void_p(api.address(loader))))
    expected = json.loads(json.dumps(asdict(own.info), default=sorted))
    described["features"].sort()
    assert described == {key: expected[key] for key in described}, (seed, described, expected)

    enabled = own.enabled - {"robustBufferAccess"}
    extensions = features.enabling(enabled, own.api_version)[1]
    extensions += {"VK_KHR_portability_subset"} & own.extensions
    assert fake.created == [enabled, sorted(extensions), own.queue_family], (seed, fake.created)

    needs = ["", "subgroups", "cooperative_matrix", "cooperative_matrix2", "subgroup_size_32"]
    for feature, x, y in product([*needs, "subgroup_size_8"], (8, 32, 128), (1, 4, 8)):
        found = library.fit(feature.encode(), x, y)
        assert found == python_fit(own, feature, x, y), (seed, feature, x, y, found)
    contexts = ctypes.c_int.in_dll(library, "contexts")
    assert contexts.value == clocks.idles(own.info), seed
    library.close_device()
    assert contexts.value == 0
    return own.info.features | ({"clocks"} if clocks.idles(own.info) else set())


if __name__ == "__main__":
    cpp = ctypes.CDLL(sys.argv[1])
    cpp.describe.restype = ctypes.c_char_p
    print(*set().union(*(compare(cpp, seed) for seed in range(300))))
