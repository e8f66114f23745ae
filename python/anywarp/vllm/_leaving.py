"""How a layer is left to vLLM."""

from .. import Error


def leave_for(**features: object) -> None:
    """Raises the name of the first feature that is in use. The names are vLLM's, for a user to search for."""
    for name, is_used in features.items():
        if is_used:
            raise Error(f"the plug-in does not implement {name}")


def leave_unless_exactly(layer: object, *classes: type) -> None:
    """A subclass may compute something else."""
    leave_for(**{type(layer).__name__: type(layer) not in classes})
