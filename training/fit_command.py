"""`ase-uflow-train fit`, which also runs as `python -m ase_uflow.training.fit_command`.

It uses argparse, so that it runs under torchrun on a node that has only torch, numpy and safetensors.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


def _build_parser(program: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program, description="Train or fine-tune a checkpoint. Repeat the command to resume an interrupted run."
    )
    add = parser.add_argument
    add("data", type=Path, help="data set (.npz) written by `ase-uflow-train prepare`")
    add("-o", "--output", type=Path, required=True, help="directory for the checkpoint, the training state and the log")
    add("--recipe", help="name of a shipped recipe, or a TOML file (default: mp20, or finetune with --init)")
    add("--epochs", type=float, help="number of epochs for each network (default: as in the recipe)")
    add("--minutes", type=float, help="total training time of all networks; replaces the number of epochs")
    add("--init", help="checkpoint to fine-tune; its architecture replaces the recipe's")
    add("--only", choices=["proposer", "scorer", "flow"], help="train only this network (default: all)")
    add("--device", help="PyTorch device, such as cpu or cuda:1 (default: CUDA if available)")
    add("--compile", action="store_true", help="apply torch.compile to the flow network; a CPU needs a C++ compiler")
    add("--bf16", action=argparse.BooleanOptionalAction, help="use bfloat16 (default: if the hardware supports it)")
    add(
        "--save-every",
        type=float,
        default=60,
        metavar="SECONDS",
        help="interval at which to validate, save and log (default: %(default)s)",
    )
    return parser


def main(arguments: Sequence[str], program: str | None = None) -> None:
    """Run the command with `arguments`. `program` is its name in the usage message."""
    options = _build_parser(program).parse_args(arguments)

    from .fit import fit_model
    from .recipe import load_recipe
    from .trainer import log_progress_to_stdout

    with log_progress_to_stdout():
        checkpoint_path = fit_model(
            options.data,
            load_recipe(options.recipe or ("finetune" if options.init else "mp20")),
            options.output,
            epochs=options.epochs,
            minutes=options.minutes,
            init=options.init,
            only=options.only,
            device=options.device,
            compile_blocks=options.compile,
            bf16=options.bf16,
            save_interval_seconds=options.save_every,
        )
    print(f"Checkpoint: {checkpoint_path}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except ValueError as error:
        sys.exit(f"Error: {error}")
