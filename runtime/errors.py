"""The one exception that users catch."""


class Error(Exception):
    """Something a caller can put right. The message gives the place, the cause and the fix."""


class OutOfMemory(Error):
    """The device could not allocate. It stays usable."""


class Fault(Error):
    """A kernel found one of its preconditions broken. The device stays usable."""


class DriverLimit(Error):
    """The driver could not run a correct kernel to its end. The device stays usable."""
