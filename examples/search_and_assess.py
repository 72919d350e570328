"""Take a new formula from a structure search to a stability verdict: python examples/search_and_assess.py LiAlSO"""

import argparse

from ase_uflow import assess_stability, search_structures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("formula")
parser.add_argument("--time-limit", type=float, default=120, help="seconds for the search (default: %(default)s)")
parser.add_argument("--limit", type=int, help="the most compositions in the hull (default: that of screen_system)")
options = parser.parse_args()

# Both databases resume, so a second run continues the search and reuses the hull.
best = search_structures(options.formula, time_limit=options.time_limit, database="search.db", progress=True)
print(best)
best.plot_history("history.png")

report = assess_stability(best[0], database="hull.db", limit=options.limit, progress=True)
if report.lower_structure is not None:  # a soft mode outside the searched cells leads further down
    print(report)
    report = assess_stability(report.lower_structure, database="hull.db", limit=options.limit, progress=True)
print(report)
report.plot("phonons.png")
report.structure.write("found.cif")
