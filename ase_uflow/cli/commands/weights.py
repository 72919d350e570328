"""`ase-uflow fetch-weights`."""

from pathlib import Path
from typing import Annotated

from typer import Option

OutputDirectoryOption = Annotated[
    Path | None, Option("-o", "--output", description="The directory for the file. By default the user's cache.")
]


def fetch_potential_weights(output: OutputDirectoryOption = None) -> None:
    """Download the weights of the potential nequix-oam (2.9 MB) for offline use, and print their path.

    Machines that share the cache directory find them there. On others, set ASE_UFLOW_NEQUIX_WEIGHTS to a copy.
    """
    from ...potentials.nequix.download import fetch_weights

    print(fetch_weights(output))
