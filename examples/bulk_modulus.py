"""Predict a structure and compute its bulk modulus with ASE: python examples/bulk_modulus.py MgO"""

import sys

from ase.eos import calculate_eos
from ase.units import GPa

from ase_uflow import predict
from ase_uflow.calculators import by_name

best = predict(sys.argv[1], n=20, top=1)[0]
best.calc = by_name(best.info["potential"])
volume, _, modulus = calculate_eos(best, npoints=7).fit()
print(f"{best.info['spacegroup_symbol']}: {volume / len(best):.2f} Å³/atom, bulk modulus {modulus / GPa:.0f} GPa")
