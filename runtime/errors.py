"""The one exception that users catch."""


class Error(Exception):
    """Something a caller can put right. The message gives the place, the cause and the fix."""


class OutOfMemory(Error):
    """The device could not allocate. It stays usable."""
