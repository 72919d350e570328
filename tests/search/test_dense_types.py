import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow.prediction.options import Options
from ase_uflow.prediction.pipeline import create_context, create_search
from ase_uflow.search.dense_types import DenseTypeSource
from ase_uflow.search.sources import StructureSource


def run_dense_search(pressure_gpa):
    """Return a search from diamond-type copper, and the type counts that its `DenseTypeSource` has requested."""
    options, requested_counts = Options(relaxer=EMT(), pressure_gpa=pressure_gpa, spacegroup=227), []
    context = create_context(options)

    def generate_types(count):
        requested_counts.append(count)
        return [*(bulk("Cu", "sc", a=3 + index / 10) for index in range(6)), bulk("Cu", a=6)]

    sources = [StructureSource([bulk("Cu", "diamond", a=5.2)], context), DenseTypeSource(generate_types, 10, context)]
    search = create_search(sources, options, {}, context)
    search.find_top()
    return search, requested_counts


def test_dense_type_source_finds_close_packing_from_expanded_cell():
    search, _ = run_dense_search(50)
    assert search.pool.lowest.origin == "dense type"
    assert search.pool.lowest.fingerprint.spacegroup[0] == 225
    assert search.pool.lowest.relaxation.settings.pressure_gpa == 50
    assert sum(candidate.count for candidate in search.pool.candidates) == 5  # one initial, and four retained


def test_dense_type_source_screens_once_per_pressure_in_proportion_to_work():
    search, requested_counts = run_dense_search(0)
    assert requested_counts == []
    for pressure_gpa in (5, 5, 100):
        search.set_pressure(pressure_gpa)
        search.find_top()
    assert requested_counts == [pytest.approx(15, abs=3), 80]
    assert {candidate.relaxation.settings.pressure_gpa for candidate in search.pool.candidates} == {100}
