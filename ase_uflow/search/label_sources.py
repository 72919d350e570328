"""The sources of independent starts: structures with a given label, from the flow or with random coordinates."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase.atoms import Atoms

from ..crystal.constants import GRID_SIZE
from ..crystal.symmetry.detection import SpglibCell, to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations
from ..generation.cell_constraint import CellFit
from ..generation.label_sampling import sample_labels
from ..generation.request import build_requested_atoms
from ..generation.sampling_order import FULL_TEMPERATURE, SampleSpec
from ..model.proposer.beam_search import Label, batch_labels
from ..model.representation import FractionalRepresentation, StructureBatch
from ..model.sampler import LOW_TEMPERATURE
from ..model.tables import SymmetryTables
from ..potentials.base import Configuration
from .candidate import Candidate
from .pool import CandidatePool
from .trials import TrialContext, TrialSource


@dataclass(frozen=True)
class LabelSourceConfig:
    """The parameters of the sources of independent starts.

    Attributes:
        max_site_temperature: Wyckoff positions are sampled at log-uniform temperatures from 1 to this, because the
            proposer gives too little probability to those of new structure types.
        flow_steps: The most network calls for one structure. The minimisation that follows replaces further ones.
        mean_log_volume: The mean logarithm of a trial's volume per atom over that of the lowest structure. It is
            negative because a wrong structure is usually too open.
        log_volume_deviation: The standard deviation of that logarithm.
        strain_deviations: The range of the standard deviation of a random cell's logarithmic strains.
        max_offset: The range of a random orbit's offset from its site's origin, in edges of the reference cell.
    """

    max_site_temperature: float = 8.0
    flow_steps: int = 2
    mean_log_volume: float = -0.04
    log_volume_deviation: float = 0.06
    strain_deviations: tuple[float, float] = (0.1, 0.45)
    max_offset: float = 2.0


LABEL_SOURCES = LabelSourceConfig()


def split_structures(structures: StructureBatch) -> list[SpglibCell]:
    """Return the separate crystals of `structures`."""
    ends = np.cumsum(structures.atom_counts)[:-1]
    fractional, numbers = np.split(structures.fractional, ends), np.split(structures.numbers, ends)
    return list(zip(structures.cells, fractional, numbers, strict=True))


def build_configuration(crystal: SpglibCell, group: int, tables: SymmetryTables) -> Configuration:
    """Return the decoded `crystal` with the operations of its space `group`, without a symmetry search."""
    cell, fractional, numbers = crystal
    crystal = cell, fractional % 1, numbers
    order = tables.multiplicity[tables.first_site[group]]
    rotations, translations = (
        tables.rotations[group, :order].astype(int),
        tables.translations[group, :order] / GRID_SIZE,
    )
    atoms = Atoms(numbers, fractional % 1 @ cell, cell=cell, pbc=True)
    return Configuration(atoms, SymmetryOperations.from_matrices(crystal, rotations, translations))


class LabelSource(TrialSource):
    """Builds one trial for each label, at about the density of the pool's lowest structure or in the requested cell."""

    @abstractmethod
    def sample_crystals(self) -> tuple[Sequence[Label], Sequence[SpglibCell]]:
        """Return the labels of a batch, and a primitive cell for each."""

    def sample_from_flow(self, labels: Sequence[Label], temperature: float) -> list[SpglibCell]:
        """Return the flow's sample for each of `labels`, from noise of the standard deviation `temperature`."""
        specs = [SampleSpec(label, 1, temperature, label.probability) for label in labels]
        sampler = self.context.load_generator().flow_sampler
        sampler = replace(sampler, steps=min(sampler.steps, LABEL_SOURCES.flow_steps))
        return sampler.sample_crystals(specs, [self.context.rng] * len(specs)) if specs else []

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        context, config, tables = self.context, LABEL_SOURCES, self.context.load_generator().model.tables
        volume_per_atom = pool.lowest.fingerprint.volume_per_atom
        trials: list[Configuration] = []
        placements: list[tuple[int, CellFit | None]] = []
        for label, (cell, fractional, numbers) in zip(*self.sample_crystals(), strict=True):
            volume = (
                len(numbers)
                * volume_per_atom
                * context.rng.lognormal(config.mean_log_volume, config.log_volume_deviation)
            )
            cell = cell * np.cbrt(volume / np.linalg.det(cell))
            fit = context.request.fit_cell(cell, label.formula_units, label.group, tables)
            if fit or not context.fixed_cell:
                trials.append(
                    build_configuration((fit.cell if fit else cell, fractional, numbers), label.group, tables)
                )
                placements.append((context.cell_sizes[label.formula_units], fit))
        structures = [
            build_requested_atoms(to_spglib_cell(configuration.atoms), context.request, *placements[index], {})
            for _, index, configuration, _ in self.select_trials(trials, pool)
        ]
        return context.relaxation.create_candidates(structures, self.origin)


class KnownTypeSource(LabelSource):
    """Proposes the most plausible of the known structure types in `labels`."""

    origin = "known type"
    first_step_angstrom = 0.2  # the generated geometry is already close
    refinement_count = 0

    def __init__(self, context: TrialContext, labels: Sequence[Label]) -> None:
        super().__init__(context)
        self._labels = labels

    def sample_crystals(self) -> tuple[Sequence[Label], Sequence[SpglibCell]]:
        return self._labels, self.sample_from_flow(self._labels, LOW_TEMPERATURE)


class FlowSource(LabelSource):
    """Proposes the flow's structures for `label_count` random labels.

    `cell_weights` (max_atoms + 1, 231) are the probabilities of the formula units and the space group.
    """

    origin = "new label"
    label_count = 100
    retained_fraction = 0.35

    def __init__(self, context: TrialContext, cell_weights: np.ndarray) -> None:
        super().__init__(context)
        self._cell_weights = cell_weights

    def sample_labels(self) -> list[Label]:
        """Return the labels of one batch."""
        context, weights, config = self.context, self._cell_weights, LABEL_SOURCES
        indices = context.rng.choice(weights.size, self.label_count, p=weights.ravel())
        proposer = context.load_generator().model.proposer
        assert proposer is not None
        formula_units, groups = np.unravel_index(indices, weights.shape)
        temperatures = config.max_site_temperature ** context.rng.random(len(groups))
        return sample_labels(proposer, context.request, formula_units, groups, temperatures, context.rng)

    def sample_crystals(self) -> tuple[Sequence[Label], Sequence[SpglibCell]]:
        labels = self.sample_labels()
        return labels, self.sample_from_flow(labels, FULL_TEMPERATURE)


class RandomSource(FlowSource):
    """Proposes random cells and coordinates for random labels."""

    origin = "random"
    label_count = 140
    retained_fraction = 0.25

    def sample_crystals(self) -> tuple[Sequence[Label], Sequence[SpglibCell]]:
        if not (labels := self.sample_labels()):
            return [], []
        rng, config, batch = self.context.rng, LABEL_SOURCES, batch_labels(labels)
        representation = FractionalRepresentation(self.context.load_generator().model.tables)
        offsets = rng.uniform(-config.max_offset, config.max_offset, (len(batch.sites), 3))
        strains = rng.normal(0, rng.uniform(*config.strain_deviations, (len(labels), 1)), (len(labels), 6))
        state = np.hstack(
            [offsets * representation.POSITION_SCALE, strains[batch.batch_index] * representation.STRAIN_SCALE]
        )
        return labels, split_structures(representation.decode(batch, state))
