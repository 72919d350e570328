"""Raises a relaxed structure to the symmetry that it has within a tolerance, and relaxes it again."""

from collections.abc import Iterable, Sequence
from itertools import islice

from ..crystal.similarity import SIMILARITY
from ..crystal.symmetry.tolerances import REPORTED_SYMPREC, TIGHT_SYMPREC
from ..relaxation.state import RelaxationState
from .candidate import Candidate
from .context import RelaxationContext


def _find_higher_symmetries(state: RelaxationState, symprecs: Sequence[float]) -> list[RelaxationState]:
    """Return one unevaluated state per (operation count, atom count) with more operations per atom than `state`."""
    states_by_size = {}
    for symprec in symprecs:
        raised = RelaxationState.from_atoms(state.build_supercell(), state.settings, symprec)
        if raised.operations_per_atom > state.operations_per_atom:
            states_by_size[len(raised.symmetry), len(raised.atoms)] = raised
    return list(states_by_size.values())


def relax_in_higher_symmetry(
    requests: Sequence[tuple[RelaxationState, Sequence[float]]], context: RelaxationContext
) -> list[list[RelaxationState]]:
    """Relax the higher-symmetry versions of several structures in one round.

    Args:
        requests: Pairs of a state, which is not changed, and the tolerances in Å at which to detect its symmetry.
        context: Runs the relaxations, each with the settings of the state that it derives from.

    Returns:
        For each request, one finished state per distinct higher symmetry, including those that failed.
    """
    groups = [_find_higher_symmetries(state, symprecs) for state, symprecs in requests]
    relaxed = iter(context.run_steps([state for group in groups for state in group]))
    return [list(islice(relaxed, len(group))) for group in groups]


def symmetrize_candidates(candidates: Iterable[Candidate], context: RelaxationContext) -> None:
    """Move each of the evaluated `candidates` to its highest nearby symmetry that does not raise the enthalpy.

    The loosest tolerance is repeated while it succeeds. After a rejected relaxation the next tighter one is used.
    """
    symprecs = [TIGHT_SYMPREC] if context.keep_symmetry else [REPORTED_SYMPREC, TIGHT_SYMPREC]
    pending = dict.fromkeys(candidates, symprecs)
    for candidate in pending:
        candidate.is_symmetrized = True
    while pending:
        requests = [(candidate.relaxation, remaining[:1]) for candidate, remaining in pending.items()]
        attempts = zip(pending.items(), relax_in_higher_symmetry(requests, context), strict=True)
        pending = {}
        for (candidate, remaining), states in attempts:
            for state in states:
                max_enthalpy = candidate.enthalpy + SIMILARITY.degenerate_enthalpy_ev_per_atom
                if state.failure is None and state.enthalpy < max_enthalpy:
                    candidate.continue_relaxation(state)
                    pending[candidate] = remaining
                elif len(remaining) > 1:
                    pending[candidate] = remaining[1:]
