"""The order in which labels and templates are sampled, and the prior probability of each sample."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..crystal.constants import get_enantiomorph_representative
from ..model.proposer.beam_search import Label
from ..model.sampler import LOW_TEMPERATURE
from ..model.tables import SymmetryTables
from .cell_constraint import CellFit
from .proposal import Proposal, compute_setting_invariant_key, has_free_coordinates
from .proposal_kind import ProposalKind
from .request import CellSizes, GenerationRequest

if TYPE_CHECKING:  # the module imports the file readers, which is slow
    from .templates import Template, TemplateIndex

FULL_TEMPERATURE = 1  # the noise that the flow was trained on


@dataclass(frozen=True)
class SamplePriors:
    """The priors of templates and of repeated samples.

    Repeat k of a label with d free parameters gets this fraction of the label's probability:
    ``weight * min((d + freedom_offset) / freedom_scale, max_freedom_ratio) ** freedom_exponent / k ** repeat_exponent``
    """

    nearest_template_prior: float = 0.2  # the k-th nearest template has this prior divided by k²
    unlabelled_sample_count: int = 20  # an unconditioned sample is one of about this many equally probable ones
    freedom_offset: float = 0.01
    freedom_scale: int = 30
    max_freedom_ratio: float = 0.6
    freedom_exponent: int = 4
    repeat_exponent: int = 3
    typed_weight: float = 0.1  # for a label with a known structure type
    untyped_weight: float = 0.5


SAMPLE_PRIORS = SamplePriors()


class SampleSpec(NamedTuple):
    """The inputs and the prior probability of one sample from the flow."""

    label: Label
    copy_count: int  # primitive cells in the returned structure
    temperature: float  # standard deviation of the noise
    prior: float
    template: Template | None = None
    fit: CellFit | None = None  # to the request's input cell

    @property
    def kind(self) -> ProposalKind:
        if self.template is not None:
            return ProposalKind.TEMPLATE
        if self.label.codes.any():
            return ProposalKind.REASSIGNED_TYPE if self.label.is_reassigned else ProposalKind.KNOWN_TYPE
        return ProposalKind.LABEL if self.label.group else ProposalKind.UNCONDITIONED


def _remove_structure_type(label: Label) -> Label:
    return label._replace(codes=np.zeros_like(label.codes))


def _compute_repeat_fraction(label: Label, sample_count: int, tables: SymmetryTables) -> float:
    """Return the fraction of the probability of `label` that a further sample has after `sample_count` samples.

    A repeat gives a new structure only if the label has many free parameters.
    """
    priors = SAMPLE_PRIORS
    if not label.group:
        return 1 / (priors.unlabelled_sample_count + sample_count)
    free_shape_count = np.trace(tables.strain_projector[label.group])
    free_count = tables.degrees_of_freedom[label.sites].sum() + free_shape_count - 1  # the volume does not count
    freedom_ratio = np.clip((free_count + priors.freedom_offset) / priors.freedom_scale, 0, priors.max_freedom_ratio)
    weight = priors.typed_weight if label.codes.any() else priors.untyped_weight
    return float(freedom_ratio**priors.freedom_exponent / sample_count**priors.repeat_exponent * weight)


def iter_by_probability(proposal: Proposal, request: GenerationRequest, tables: SymmetryTables) -> Iterator[SampleSpec]:
    """Yield samples without end, by descending product of prior and the group weight of `request`.

    A label's first sample is at `LOW_TEMPERATURE`. Its repeats are at `FULL_TEMPERATURE`, without a structure type.
    """
    cell_sizes, labels = proposal
    weights = [request.get_group_weights(label.formula_units)[label.group] for label in labels]
    priors = [
        label.probability * (1 if label.group else _compute_repeat_fraction(label, 0, tables)) for label in labels
    ]
    queue = [(-prior * weights[index], index, 0, prior) for index, prior in enumerate(priors)]
    heapq.heapify(queue)
    while True:
        _, index, sample_count, prior = queue[0]
        label = labels[index]
        if label.group and not sample_count:
            yield SampleSpec(label, cell_sizes[label.formula_units], LOW_TEMPERATURE, prior)
        else:
            yield SampleSpec(_remove_structure_type(label), cell_sizes[label.formula_units], FULL_TEMPERATURE, prior)
        prior = label.probability * _compute_repeat_fraction(label, sample_count + 1, tables)
        heapq.heapreplace(queue, (-prior * weights[index], index, sample_count + 1, prior))


def iter_randomly(proposal: Proposal, sample_count: int, rng: np.random.Generator) -> Iterator[SampleSpec]:
    """Yield independent samples from the label distribution without end, each with the prior 1 / `sample_count`."""
    cell_sizes, labels = proposal
    cumulative = np.cumsum([label.probability for label in labels])
    while True:
        label = labels[np.searchsorted(cumulative, rng.random() * cumulative[-1])]
        yield SampleSpec(label, cell_sizes[label.formula_units], FULL_TEMPERATURE, 1 / sample_count)


def iter_templates(
    template_index: TemplateIndex, request: GenerationRequest, cell_sizes: CellSizes
) -> Iterator[SampleSpec]:
    """Yield a noise-free sample for each template that fits `cell_sizes` and `request.spacegroup`, nearest first."""
    reduced, ranks = request.composition.reduced, count(1)
    requested_group = get_enantiomorph_representative(request.spacegroup) if request.spacegroup else None
    atom_counts = {formula_units * reduced.atom_count for formula_units in cell_sizes}
    for template in template_index.iter_substituted(reduced.counts, atom_counts):
        orbits, group = template.orbits, int(template.orbits.groups[0])
        if requested_group in (None, group):
            formula_units = int(template_index.tables.multiplicity[orbits.sites].sum()) // reduced.atom_count
            label = Label(0.0, formula_units, group, orbits.numbers, orbits.sites, orbits.codes)
            prior = SAMPLE_PRIORS.nearest_template_prior / next(ranks) ** 2
            yield SampleSpec(label, cell_sizes[formula_units], 0, prior, template)


def interleave_templates(
    proposed: Iterator[SampleSpec], templates: Iterator[SampleSpec], tables: SymmetryTables
) -> Iterator[SampleSpec]:
    """Yield one of `templates` after each of `proposed`, until `templates` is exhausted.

    A label without free coordinates is yielded once, except for the intended repeats at `FULL_TEMPERATURE`.
    """
    seen_keys: set[tuple[int, ...]] = set()

    def register_label(label: Label) -> bool:
        """Record `label`, and return whether it can give a new structure."""
        if has_free_coordinates(label, tables):
            return True
        key = compute_setting_invariant_key(label, tables)
        is_new = key not in seen_keys
        seen_keys.add(key)
        return is_new

    new_templates = (spec for spec in templates if register_label(spec.label))
    for spec in proposed:
        if register_label(spec.label) or spec.temperature == FULL_TEMPERATURE:
            yield spec
            if template_spec := next(new_templates, None):
                yield template_spec
