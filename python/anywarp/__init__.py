from . import _functions
from ._build import platform
from ._build import version as __version__
from ._error import Error
from ._functions import *  # noqa: F403
from ._operation import validating

__all__ = ["Error", "__version__", "platform", "validating"]
__all__ += _functions.__all__
