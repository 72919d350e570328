"""The selection and the figures of `benchmarks.search`."""

import ase.io
from ase.build import bulk

from benchmarks.search import OURS, format_figures, list_targets


def test_list_targets_splits_each_file_and_keeps_the_halves_apart(tmp_path):
    structures = [bulk(symbol) for symbol in ("Cu", "Ag", "Au", "Cu", "Ni", "Pd")]
    structures[1].info["experimental"] = structures[5].info["experimental"] = False
    ase.io.write(path := tmp_path / "known.extxyz", structures)
    assert [target.formula for target in list_targets([path], "tuning")] == ["Cu", "Au"]
    assert [target.name for target in list_targets([path], "reported")] == ["known:4"]


def test_format_figures_gives_shares_and_a_lower_bound_on_the_time_ratio():
    histories = {
        OURS: [[(1, 0.1), (4, 0.004)], [(2, -0.02)], [(1, 0.2), (70, 0.0)]],
        "peer": [[(20, 0.0)], [(5, 0.3)], [(3, 0.1)]],
    }
    assert format_figures([0.0, 0.0, 0.0], histories, seconds=60, peer_seconds=60).splitlines() == [
        "search_structures: reached 2 of 3 (67%)",
        "peer: reached 1 of 3 (33%)",
        "share against the better peer: 2.0x",
        "peer: median time to equal our result at least 5.0x ours (1 of 3 had not in 60 s)",
    ]
