from ase_uflow.search.pool import CandidatePool
from ase_uflow.search.scoring import EnthalpyScorer
from ase_uflow.search.sources import GeneratorSource, StructureSource
from tests.search.builders import build_copper, create_emt_context


def test_structure_source_proposes_once():
    source, pool = StructureSource([build_copper()], create_emt_context(), "file"), CandidatePool(EnthalpyScorer())
    assert [candidate.origin for candidate in source.propose_candidates(pool)] == ["file"]
    assert source.propose_candidates(pool) is None
    assert pool.candidates == []


def test_generator_source_distinguishes_an_empty_batch_from_exhaustion():
    source, pool = GeneratorSource([[], [build_copper()]], create_emt_context()), CandidatePool(EnthalpyScorer())
    assert source.propose_candidates(pool) == []
    assert [candidate.origin for candidate in source.propose_candidates(pool)] == ["generator"]
    assert source.propose_candidates(pool) is None


def test_generator_source_consumes_batches_lazily():
    batches = iter([[build_copper()], []])
    GeneratorSource(batches, create_emt_context()).propose_candidates(CandidatePool(EnthalpyScorer()))
    assert list(batches) == [[]]
