"""Workarounds for incompatibilities between dependencies."""

from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def provide_jit_script() -> Generator[None]:
    """Define `torch.jit.script` as the identity decorator inside the context, if torch lacks that attribute.

    orb-models 0.7.0 applies it on import to one function, which gives the same results unscripted. Remove this
    workaround once the oldest supported orb-models no longer uses the decorator.
    """
    import torch

    if hasattr(torch.jit, "script"):
        yield
        return
    vars(torch.jit)["script"] = lambda function: function
    try:
        yield
    finally:
        del vars(torch.jit)["script"]
