"""The Vulkan instance, its adapters and the validation layer."""

import functools

from shaderloom.runtime.errors import Error

from .adapter import Adapter, find_adapters
from .api import (
    NULL,
    CData,
    array,
    c_string,
    c_strings,
    chain,
    check,
    extension_names,
    ffi,
    instance_function,
    lib,
    listed,
    new,
    text,
    version,
    vk,
)

_LAYER = "VK_LAYER_KHRONOS_validation"
_PORTABILITY = "VK_KHR_portability_enumeration"
_SETTINGS = {
    "validate_sync": True,
    "syncval_shader_accesses_heuristic": True,  # else it ignores what shaders read and write
    "syncval_message_extra_properties": True,  # names both accesses of a hazard
    "enable_message_limit": False,  # else ten false hazards would silence the true ones
}
# The layer does not see cooperative matrix loads and stores. It records a buffer that has no other
# use as an access of no kind, which no barrier can cover, and so reports a hazard that is not one.
_NO_ACCESS = "access = VK_PIPELINE_STAGE_2_NONE(VK_ACCESS_2_NONE)"
# We never make this call. Layers that come with a driver do, for every function that they know.
_NOT_OURS = "WARNING-vkGetDeviceProcAddr-device"
_MAX_MESSAGES = 1000
_NO_DRIVER = (
    "Vulkan: no driver offers a Vulkan 1.1 device. Install or update your GPU's driver; with no "
    "GPU, install lavapipe: mesa-vulkan-drivers (Debian, Ubuntu) or mesa-lavapipe (conda-forge)."
)
_NO_LAYER = (
    f"Vulkan: validation needs {_LAYER}, which is missing or does not load. Install "
    "vulkan-validationlayers (Debian, Ubuntu), vulkan-validation-layers (conda-forge) or the "
    "Vulkan SDK. If it is in a folder of its own, set VK_ADD_LAYER_PATH and the library path."
)
_OLD_LOADER = (
    f"Vulkan: the loader is older than {_LAYER}, and refuses the extension that sets it up. "
    "Update the loader, or set VK_LOADER_DISABLE_INST_EXT_FILTER=1."
)
# How a layer says that it is older than something which the driver offers.
_UNKNOWN = ("unknown VkStructureType", "is not supported by this layer")
_OLD_LAYER = (
    f"Vulkan: {_LAYER} is older than the driver, and would report its newer features as errors. "
    "Install vulkan-validation-layers (conda-forge) or a current Vulkan SDK."
)


class Instance:
    """A connection to the drivers. With `validate`, the layer reports into `messages`."""

    def __init__(self, *, validate: bool) -> None:
        self.messages: list[str] = []
        self._messenger: CData = None
        api_version = min(_loader_version(), version(1, 3))
        if api_version < version(1, 1):
            raise Error("Vulkan: the loader supports only Vulkan 1.0. Update it to 1.1 or later.")

        # MoltenVK stays hidden unless the application says that it accepts portability drivers.
        portable = _PORTABILITY in extension_names(lib.vkEnumerateInstanceExtensionProperties, NULL)
        extensions = [_PORTABILITY] if portable else []
        layers, structs = [], []
        if validate:
            extension, settings = _synchronization_validation()
            extensions += ["VK_EXT_debug_utils", extension]
            layers, structs = [_LAYER], [settings]
        info = new(
            "VkInstanceCreateInfo",
            pNext=chain(structs),
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=new(
                "VkApplicationInfo", pEngineName=c_string("shaderloom"), apiVersion=api_version
            ),
            enabledLayerCount=len(layers),
            ppEnabledLayerNames=c_strings(layers),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=c_strings(extensions),
        )
        handle = ffi.new("VkInstance *")
        result = lib.vkCreateInstance(info, NULL, handle)
        if result == vk.VK_ERROR_LAYER_NOT_PRESENT and validate:
            raise Error(_NO_LAYER)
        if result == vk.VK_ERROR_EXTENSION_NOT_PRESENT and validate:
            raise Error(_OLD_LOADER)
        if result in (vk.VK_ERROR_INCOMPATIBLE_DRIVER, vk.VK_ERROR_INITIALIZATION_FAILED):
            raise Error(_NO_DRIVER)
        check(result, "create an instance")
        self._handle = handle[0]
        try:
            if validate:
                self._listen()
            self.adapters: list[Adapter] = find_adapters(self._handle, api_version)
            if not self.adapters:
                raise Error(_NO_DRIVER)
        except BaseException:
            self.close()
            raise

    def _listen(self) -> None:
        messages = self.messages

        def report(severity: int, kind: int, data: CData, user_data: CData) -> int:
            name = text(data.pMessageIdName) if data.pMessageIdName else "validation"
            message = text(data.pMessage) if data.pMessage else ""
            if name != _NOT_OURS and _NO_ACCESS not in message and len(messages) < _MAX_MESSAGES:
                messages.append(f"{name}: {message.partition('[Extra properties]')[0].strip()}")
            return 0

        self._callback = ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", report)
        info = new(
            "VkDebugUtilsMessengerCreateInfoEXT",
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            # The other types are advice on speed, and the loader's remarks on the machine's set-up.
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
            pfnUserCallback=self._callback,
        )
        messenger = ffi.new("VkDebugUtilsMessengerEXT *")
        create = instance_function(self._handle, "vkCreateDebugUtilsMessengerEXT")
        check(create(self._handle, info, NULL, messenger), "create a debug messenger")
        self._messenger = messenger[0]

    def require_current_layer(self) -> None:
        """Call this once a device is open."""
        if any(sign in message for message in self.messages for sign in _UNKNOWN):
            raise Error(_OLD_LAYER)

    def close(self) -> None:
        if self._messenger is not None:
            destroy = instance_function(self._handle, "vkDestroyDebugUtilsMessengerEXT")
            destroy(self._handle, self._messenger, NULL)
        lib.vkDestroyInstance(self._handle, NULL)


@functools.cache
def shared_instance() -> Instance:
    """The instance without layers. Loading the drivers is slow, so a process does it once."""
    return Instance(validate=False)


def _loader_version() -> int:
    query = instance_function(NULL, "vkEnumerateInstanceVersion")
    if not query:
        return version(1, 0)
    found = ffi.new("uint32_t *")
    check(query(found), "report its version")
    return int(found[0])


def _synchronization_validation() -> tuple[str, CData]:
    """The extension and the struct that make the installed layer look for races."""
    layers, count = listed(lib.vkEnumerateInstanceLayerProperties, "VkLayerProperties")
    if _LAYER not in {text(layers[i].layerName) for i in range(count)}:
        raise Error(_NO_LAYER)
    offered = extension_names(lib.vkEnumerateInstanceExtensionProperties, _LAYER.encode())
    if "VK_EXT_layer_settings" not in offered:
        enabled = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
        return "VK_EXT_validation_features", new(
            "VkValidationFeaturesEXT",
            enabledValidationFeatureCount=1,
            pEnabledValidationFeatures=array("VkValidationFeatureEnableEXT", enabled),
        )
    settings = [
        {
            "pLayerName": c_string(_LAYER),
            "pSettingName": c_string(name),
            "type": vk.VK_LAYER_SETTING_TYPE_BOOL32_EXT,
            "valueCount": 1,
            "pValues": array("VkBool32", [value]),
        }
        for name, value in _SETTINGS.items()
    ]
    return "VK_EXT_layer_settings", new(
        "VkLayerSettingsCreateInfoEXT",
        settingCount=len(settings),
        pSettings=array("VkLayerSettingEXT", settings),
    )
