"""Score many targets in parallel, and append each result to a log from which the evaluation can resume.

The log is in JSON Lines format: a header with the settings, and then one row for each target.
"""

import hashlib
import json
import os
from functools import partial
from pathlib import Path
from typing import Any

from ase.atoms import Atoms

from ase_uflow._utils.parallel import map_unordered
from ase_uflow._utils.progress import track_progress
from ase_uflow._utils.resume import check_resumable
from ase_uflow.crystal.composition import parse_formula

from .config import EvaluationConfig, Row
from .scoring import get_generator, score_target
from .smact_filter import load_smact_filter
from .targets import TargetFilter

DIGEST_LENGTH = 16  # hexadecimal digits


def _create_header(config: EvaluationConfig, targets: list[Atoms]) -> dict[str, Any]:
    geometry = b"".join(atoms.numbers.tobytes() + atoms.positions.tobytes() for atoms in targets)
    return config.to_record() | {"targets": hashlib.sha256(geometry).hexdigest()[:DIGEST_LENGTH]}


def _resume_log(path: Path, header: dict[str, Any]) -> list[Row]:
    """Return the rows in the log `path`, or create it with `header`. An incomplete last line is removed."""
    header_line = (json.dumps(header) + "\n").encode()
    content = path.read_bytes() if path.exists() else b""
    if header_line.startswith(content):
        path.write_bytes(header_line)
        return []
    complete_lines = content[: content.rfind(b"\n") + 1]
    advice = "Choose another output file"
    try:
        stored_header, *rows = (dict(json.loads(line)) for line in complete_lines.splitlines())
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: an existing output must be an evaluation log. {advice}") from error
    check_resumable(path, stored_header, header, advice=advice)
    os.truncate(path, len(complete_lines))
    return rows


def evaluate_targets(
    targets: list[Atoms],
    config: EvaluationConfig,
    log_path: Path,
    target_filter: TargetFilter,
    *,
    smact: bool = False,
    workers: int = 1,
    device: str | None = None,
) -> list[Row]:
    """Return a row for each target that `target_filter` selects, scoring only those that `log_path` lacks.

    A later call with the same log may use another filter. With `smact`, each row has the result of the SMACT filter.
    """
    selected = target_filter.select(targets)
    smact_filter = load_smact_filter() if smact else None
    if config.options.templates:  # an invalid template file must raise before the header is written
        get_generator(config, device)
    rows = {row["index"]: row for row in _resume_log(log_path, _create_header(config, targets))}
    pending = [(index, atoms) for index, atoms in selected if index not in rows]
    with log_path.open("a") as log_file, track_progress("Scoring", len(pending), True) as on_progress:
        for row in map_unordered(partial(score_target, config=config, device=device), pending, workers):
            log_file.write(json.dumps(row) + "\n")
            log_file.flush()
            rows[row["index"]] = row
            on_progress(1)
    if smact_filter is None:
        return [rows[index] for index, _ in selected]
    return [rows[index] | {"smact": smact_filter(parse_formula(atoms))} for index, atoms in selected]
