"""`DenoisingSource`: adds noise to a relaxed structure, and lets the flow remove it."""

import numpy as np

from ..crystal.symmetry.canonical import canonicalise_structure
from ..crystal.symmetry.detection import to_spglib_cell
from ..model.batch import OrbitBatch
from ..model.sampler import sample_structures
from .candidate import Candidate
from .label_sources import LABEL_SOURCES, build_configuration, split_structures
from .mutations import MutationSource
from .pool import CandidatePool

SAMPLE_COUNT = 24
START_TIMES = (0.35, 0.8)  # of the flow; from earlier ones, nearly every sample returns to the parent


class DenoisingSource(MutationSource):
    """Proposes structures with the parent's label and volume. The checkpoint must propose symmetry."""

    origin = "denoising"

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        rng, generator = self.context.rng, self.context.load_generator()
        flow, tables = generator.model.flow, generator.model.tables
        try:
            parent = canonicalise_structure(to_spglib_cell(self.parent.atoms))
        except ValueError:  # spglib cannot determine its symmetry
            return []
        sites = tables.first_site[parent.group] + parent.orbit_sites
        if len(sites) > generator.metadata.max_orbits:
            return []
        orbits = OrbitBatch.from_orbits(np.array([parent.group]), np.array([len(sites)]), parent.orbit_numbers, sites)
        clean = np.tile(flow.representation.encode(orbits, parent.orbit_offsets, parent.cell[None]), (SAMPLE_COUNT, 1))
        structures = sample_structures(
            flow,
            orbits.take(np.zeros(SAMPLE_COUNT, dtype=int)),
            rng.normal(size=clean.shape),
            LABEL_SOURCES.flow_steps,
            warm_start=(rng.uniform(*START_TIMES, SAMPLE_COUNT), clean),
            bf16=generator.flow_sampler.bf16,
        )
        structures.cells[:] *= np.cbrt(self.parent.atoms.cell.volume / np.linalg.det(structures.cells))[:, None, None]
        samples = [build_configuration(crystal, parent.group, tables) for crystal in split_structures(structures)]
        return self.create_candidates([trial.configuration for trial in self.select_trials(samples, pool)])
