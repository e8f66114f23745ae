"""A plug-in for vLLM, which calls `register` in each of its processes. It does nothing unless ANYWARP_VLLM is 1."""

import os

from .. import Error

_SWITCH, _RELEASE = "ANYWARP_VLLM", "0.32"


def register() -> None:
    switch = os.environ.get(_SWITCH) or "0"
    if switch == "0":
        return
    if switch != "1":
        raise Error(f"{_SWITCH} is {switch!r}; it must be 0 or 1")
    import vllm

    # The plug-in reads layers' attributes, whose names and meanings change between releases.
    if not vllm.__version__.startswith(f"{_RELEASE}."):
        raise Error(f"the plug-in is for vLLM {_RELEASE}, and this is {vllm.__version__}; unset {_SWITCH}")
    from ._takeover import install

    # vLLM's variables are in the key of its compiled code, which must differ with the plug-in.
    vllm.envs.environment_variables[_SWITCH] = lambda: switch
    install()
