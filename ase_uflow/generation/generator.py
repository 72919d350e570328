"""`UFlowGenerator`, the public interface that generates `Atoms` for a formula."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ase.atoms import Atoms
from ase.formula import Formula

from .. import info_keys
from .._utils.devices import resolve_bf16, resolve_verified_device
from .._utils.threads import limit_to_one_thread
from .._utils.validation import (
    PathLike,
    make_value_error,
    validate_boolean,
    validate_existing_path,
    validate_positive_integer,
)
from ..crystal.composition import Composition, FormulaLike, parse_formula, parse_nominal_formula
from ..crystal.overlaps import repair_overlaps
from ..crystal.symmetry.detection import SpglibCell
from ..crystal.validation import MIN_DISTANCE_RATIO_GENERATED, find_geometry_failure
from ..disorder.request import DisorderRequest, reject_max_atoms
from ..errors import Failure, FailureKind, GenerationError
from ..model.checkpoint.metadata import CheckpointLike, compute_digest, read_metadata, resolve_checkpoint
from ..model.checkpoint.serialization import load_model
from ..model.model import BACKBONES
from .cell_constraint import CellLike
from .flow_sampler import FLOW_SAMPLING, FlowSampler, get_typed_step_count
from .proposal import PROPOSAL, Proposal, make_proposal_error, propose_for_requests
from .request import (
    DEFAULT_COUNT,
    DEFAULT_STEPS,
    MAX_STEPS,
    FormulaCountLike,
    GenerationRequest,
    RandomLike,
    build_requested_atoms,
    make_request,
    parse_z,
    resolve_seed,
    validate_checkpoint_elements,
)
from .sampling_order import SampleSpec, interleave_templates, iter_by_probability, iter_randomly, iter_templates

if TYPE_CHECKING:
    from .templates import TemplateIndex


@dataclass(frozen=True)
class GenerationLimits:
    """Batch sizes, in structures, and the limit on samples, which is ``n * samples_per_structure + extra_samples``."""

    samples_per_structure: int = 20
    extra_samples: int = 100
    max_batch_size_on_cpu: int = 256
    max_batch_size_on_gpu: int = 16384
    first_batch_size: int = 256  # later batches double, so that a long run yields its first structure early
    min_multithreaded_size: int = 64  # for fewer structures, threads cost more time than they save


LIMITS = GenerationLimits()


def _limit_threads(structure_count: int) -> AbstractContextManager[None]:
    return nullcontext() if structure_count >= LIMITS.min_multithreaded_size else limit_to_one_thread()


def repair_geometry(crystal: SpglibCell) -> tuple[SpglibCell, Failure | None]:
    """Separate the overlapping atoms of `crystal`. Return the result, and its geometry failure or None."""
    cell, fractional, numbers = crystal
    failure = find_geometry_failure(cell, fractional, numbers, MIN_DISTANCE_RATIO_GENERATED)
    if failure and failure.kind is FailureKind.OVERLAP:
        fractional = repair_overlaps(cell, fractional, numbers)
        failure = find_geometry_failure(cell, fractional, numbers, MIN_DISTANCE_RATIO_GENERATED)
    return (cell, fractional, numbers), failure


@dataclass
class _GenerationState:
    """The progress of one request."""

    request: GenerationRequest
    seed: int
    specs: Iterator[SampleSpec]
    rng: np.random.Generator
    sample_count: int = 0
    accepted_count: int = 0


class UFlowGenerator:
    """Generates unrelaxed crystal structures, with up to `steps` network calls for each.

    Args:
        checkpoint: "mp200" (the default), "mp20" or a path.
        steps: The number of network calls for each structure. The first sample of a known type takes 40% of them.
        device: The torch device of the networks. The default is CUDA if it is available, and otherwise the CPU.
        symmetry: Whether to propose space groups. False is the paper's unconditioned mode.
        instantaneous: Follow the instantaneous velocity, as flow matching does, instead of the mean velocity.
        templates: A file or directory of known structures. The most similar ones give additional candidates.
        bf16: Whether the flow computes in bfloat16. By default it does if the hardware supports it.

    Example:
        >>> candidates = list(UFlowGenerator().generate("LiCoO2", n=100))
    """

    _backbones = BACKBONES

    def __init__(
        self,
        checkpoint: CheckpointLike = None,
        *,
        steps: int = DEFAULT_STEPS,
        device: str | torch.device | None = None,
        symmetry: bool = True,
        instantaneous: bool = False,
        templates: PathLike | None = None,
        bf16: bool | None = None,
    ) -> None:
        self.steps = validate_positive_integer("steps", steps, maximum=MAX_STEPS)
        self.symmetry = symmetry
        self.path, self.metadata = resolve_checkpoint(checkpoint), read_metadata(checkpoint)
        self.digest = compute_digest(self.path)
        self.device = resolve_verified_device(device, self.digest, self._compute_device_probe)
        self.model = load_model(self.path, self.device, self._backbones)
        self.provenance = {
            info_keys.UFLOW_CHECKPOINT: self.metadata.name,
            info_keys.UFLOW_WEIGHTS: f"sha256-{self.digest}",
        }
        if resolve_bf16(self.device, bf16):
            self.model.flow.cast_blocks_to_bf16()
        typed_steps = get_typed_step_count(self.path, self.steps)
        self.flow_sampler = FlowSampler(self.model.flow, self.steps, instantaneous, bf16, typed_steps)
        self._template_index = None
        if templates is not None:
            self._template_index = self._load_templates(validate_existing_path("templates", templates))
        self._batch_size = LIMITS.max_batch_size_on_cpu if self.device.type == "cpu" else LIMITS.max_batch_size_on_gpu

    def _compute_device_probe(self, device: torch.device) -> np.ndarray:
        """Return the prior and the cell of the first sample for one element, computed on `device` in float32."""
        model, rng = load_model(self.path, device, self._backbones), np.random.default_rng(0)
        requests = self._make_requests([{min(self.metadata.elements): 1}], None, None, None, True)
        ((proposal, *_),) = propose_for_requests(model, requests, 1, symmetry=self.symmetry)
        spec = next(iter_by_probability(proposal, requests[0], model.tables))
        ((cell, _, _),) = FlowSampler(model.flow, 1, instantaneous=False, bf16=False).sample_crystals([spec], [rng])
        return np.append(cell, spec.prior)

    def _load_templates(self, path: Path) -> TemplateIndex:
        from .templates import load_template_index  # imports the file readers, which is slow

        if not (self.symmetry and self.metadata.has_labels):
            constraint = "be None unless symmetry=True and the checkpoint proposes symmetry"
            raise make_value_error("templates", constraint, str(path))
        return load_template_index(path, self.model.tables, self.metadata)

    def generate(
        self,
        formula: FormulaLike,
        *,
        n: int = DEFAULT_COUNT,
        z: FormulaCountLike = None,
        spacegroup: int | str | None = None,
        cell: CellLike = None,
        supercells: bool = True,
        disorder: bool = False,
        max_atoms: int | None = None,
        sample: bool = False,
        rng: RandomLike = 0,
    ) -> Iterator[Atoms]:
        """Generate structures for one formula lazily, most probable first.

        Args:
            formula: A string such as "SiO2" or "Ca(OH)2", a mapping, an `Atoms`, or an ASE or pymatgen formula.
            n: The exact number of structures.
            z: Copies of `formula`, as written, in a cell: one count or several. By default, all within the size limit,
                which applies to the primitive cell.
            spacegroup: The number or symbol of a space group whose symmetry every structure has.
            cell: A measured cell, primitive or conventional: a, b, c in Å and three angles in degrees, or an ASE cell.
            supercells: Whether a cell of `z` formulas may be a supercell of a smaller primitive cell.
            disorder: Let an integer formula share sites or leave them partly empty. Fractional amounts imply it. Each
                structure is then a quasirandom supercell of an average crystal.
            max_atoms: The maximum size of such a supercell. By default 80, or more if necessary.
            sample: Sample independently from the model's distribution, with repeats, as the paper does.
            rng: A seed, a numpy `Generator` or a `RandomState`. None uses fresh entropy.

        Returns:
            An iterator of `Atoms`. It raises `GenerationError` if too few samples have a valid geometry.

        Example:
            >>> rutile = next(UFlowGenerator().generate("TiO2", spacegroup="P4_2/mnm"))
        """
        nominal = parse_nominal_formula(formula)
        if validate_boolean("disorder", disorder) or nominal.is_fractional:
            from .disordered import generate_supercells  # an ordered formula does not need these imports

            validate_checkpoint_elements(nominal.amounts, str(nominal), self.metadata)
            request, seed = DisorderRequest(nominal, max_atoms, None if z is None else parse_z(z)), resolve_seed(rng)

            def generate_parent(parent: Composition, count: int, parent_z: list[int] | None) -> Iterator[Atoms]:
                constraints: dict[str, Any] = {"spacegroup": spacegroup, "cell": cell, "supercells": supercells}
                return self.generate(parent.counts, n=count, z=parent_z, sample=sample, rng=seed, **constraints)

            n, keep_symmetry, keep_cell = validate_positive_integer("n", n), spacegroup is not None, cell is not None
            return generate_supercells(
                request, self.model, generate_parent, n, seed, keep_symmetry=keep_symmetry, keep_cell=keep_cell
            )
        reject_max_atoms(max_atoms)
        requests = self._make_requests([formula], z, spacegroup, cell, supercells)
        n = validate_positive_integer("n", n)
        return self._iter_structures(self._start_requests(requests, [resolve_seed(rng)], n, sample)[0], n)

    def generate_many(
        self,
        formulas: Iterable[FormulaLike],
        *,
        n: int = DEFAULT_COUNT,
        z: FormulaCountLike = None,
        spacegroup: int | str | None = None,
        cell: CellLike = None,
        supercells: bool = True,
        disorder: bool = False,
        max_atoms: int | None = None,
        sample: bool = False,
        rng: RandomLike = 0,
    ) -> Iterator[list[Atoms]]:
        """Generate structures for several formulas in shared batches: faster than `generate`, and equal up to rounding.

        Args:
            formulas: An iterable of the formulas that `generate` accepts.
            n, z, spacegroup, cell, supercells, disorder, max_atoms, sample, rng: As for `generate`, for each formula.

        Returns:
            An iterator with a list of `n` structures for each formula.

        Example:
            >>> magnesia, salt = UFlowGenerator().generate_many(["MgO", "NaCl"], n=20)
        """
        if isinstance(formulas, str | Atoms | Formula) or not isinstance(formulas, Iterable):
            raise make_value_error("formulas", "be a list of formulas", formulas, "Use generate for one formula")
        formulas = list(formulas)
        if disorder or any(parse_nominal_formula(formula).is_fractional for formula in formulas):
            options: dict[str, Any] = {"z": z, "spacegroup": spacegroup, "cell": cell, "supercells": supercells}
            options |= {"n": n, "disorder": disorder, "sample": sample, "rng": rng}
            limits = [max_atoms if disorder or parse_nominal_formula(item).is_fractional else None for item in formulas]
            iterators = [
                self.generate(formula, max_atoms=limit, **options)
                for formula, limit in zip(formulas, limits, strict=True)
            ]
            return map(list, iterators)
        reject_max_atoms(max_atoms)
        requests = self._make_requests(formulas, z, spacegroup, cell, supercells)
        n = validate_positive_integer("n", n)
        seeds, per_batch = [resolve_seed(rng) for _ in requests], max(1, self._batch_size // n)
        batches: Iterable[list[_GenerationState]] = (
            self._start_requests(requests[start : start + per_batch], seeds[start : start + per_batch], n, sample)
            for start in range(0, len(requests), per_batch)
        )
        if spacegroup is not None:  # raise SpacegroupError at the call, not during iteration
            batches = list(batches)
        return (structures for states in batches for structures in self._generate_until(states, n))

    def _make_requests(
        self,
        formulas: Iterable[FormulaLike],
        z: FormulaCountLike,
        spacegroup: int | str | None,
        cell: CellLike,
        supercells: bool,
    ) -> list[GenerationRequest]:
        for name, value in ("spacegroup", spacegroup), ("cell", cell):
            if value is not None and not self.symmetry:
                raise make_value_error(name, "be None unless the generator has symmetry=True", value)
        metadata = self.metadata
        if not self.symmetry:  # every atom is a token
            metadata = replace(metadata, max_atoms=min(metadata.max_atoms, metadata.max_orbits))
        return [
            make_request(formula, metadata, z=z, spacegroup=spacegroup, cell=cell, supercells=supercells)
            for formula in formulas
        ]

    def _start_requests(
        self, requests: list[GenerationRequest], seeds: list[int], n: int, sample: bool
    ) -> list[_GenerationState]:
        """Search the labels of all `requests` in one batch, and return the initial state of each."""
        candidate_count = n
        if sample:
            candidate_count = PROPOSAL.max_beam_width
        elif requests[0].lattices:
            candidate_count = max(n, FLOW_SAMPLING.cell_trial_count)
        with _limit_threads(len(requests) * candidate_count):
            proposals_by_request = propose_for_requests(self.model, requests, candidate_count, symmetry=self.symmetry)
        states = []
        for request, seed, proposals in zip(requests, seeds, proposals_by_request, strict=True):
            if not proposals:
                raise make_proposal_error(request, self.metadata)
            rng = np.random.default_rng([seed, *np.ravel(request.composition.key)])
            specs_by_size = [self._iter_specs(request, proposal, n, sample, rng) for proposal in proposals]
            specs = map(next, cycle(specs_by_size))  # round-robin over the values of z
            if request.lattices:
                specs = self.flow_sampler.fit_to_input_cell(specs, request, rng)
            states.append(_GenerationState(request, seed, specs, rng))
        return states

    def _iter_specs(
        self, request: GenerationRequest, proposal: Proposal, n: int, sample: bool, rng: np.random.Generator
    ) -> Iterator[SampleSpec]:
        tables = self.model.tables
        specs = iter_randomly(proposal, n, rng) if sample else iter_by_probability(proposal, request, tables)
        if self._template_index is None:
            return specs
        template_specs = iter_templates(self._template_index, request, proposal.cell_sizes)
        return interleave_templates(specs, template_specs, tables)

    def _iter_structures(self, state: _GenerationState, n: int) -> Iterator[Atoms]:
        while state.accepted_count < n:
            batch_size = min(max(state.accepted_count, LIMITS.first_batch_size), self._batch_size)
            yield from self._generate_until([state], min(n, state.accepted_count + batch_size))[0]

    def _generate_until(self, states: list[_GenerationState], total_count: int) -> list[list[Atoms]]:
        """Sample until each of `states` has accepted `total_count` structures. Return the new structures of each."""
        results: list[list[Atoms]] = [[] for _ in states]
        while pending := [
            (index, spec)
            for index, state in enumerate(states)
            for spec in islice(state.specs, min(total_count - state.accepted_count, self._batch_size))
        ]:
            specs, rngs = [spec for _, spec in pending], [states[index].rng for index, _ in pending]
            with _limit_threads(len(pending)):
                crystals = self.flow_sampler.sample_crystals(specs, rngs)
            for (index, spec), (crystal, failure) in zip(pending, map(repair_geometry, crystals), strict=True):
                state = states[index]
                state.sample_count += 1
                if failure is None:
                    results[index].append(self._build_atoms(state, spec, crystal))
                    state.accepted_count += 1
                elif state.sample_count >= LIMITS.samples_per_structure * total_count + LIMITS.extra_samples:
                    raise GenerationError(
                        f"only {state.accepted_count} of {state.sample_count} draws for {state.request.composition} "
                        f"had a valid geometry (the last was {failure})",
                        results[index],
                        state.sample_count,
                    )
        return results

    def _build_atoms(self, state: _GenerationState, spec: SampleSpec, crystal: SpglibCell) -> Atoms:
        info: dict[str, Any] = {
            **self.provenance,
            info_keys.UFLOW_STEPS: self.steps,
            info_keys.UFLOW_SEED: state.seed,
            info_keys.UFLOW_INDEX: state.accepted_count,
            info_keys.UFLOW_DRAWS: state.sample_count,
            info_keys.UFLOW_PRIOR: float(spec.prior),
            info_keys.UFLOW_PROPOSAL: spec.kind.value,
        }
        if spec.label.group:
            info[info_keys.UFLOW_SPACEGROUP] = state.request.spacegroup or spec.label.group
        if spec.template and self._template_index:
            composition = parse_formula(self._template_index.compositions[spec.template.source_index])
            info[info_keys.UFLOW_TEMPLATE] = composition.reduced.name
        elif spec.label.group:
            info[info_keys.UFLOW_PROBABILITY] = spec.label.probability
        return build_requested_atoms(crystal, state.request, spec.copy_count, spec.fit, info)
