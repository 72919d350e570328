"""Predict the cell of rock-salt Mg(1-x)Ni(x)O across its range: python examples/solid_solution.py [STEPS]"""

import sys

import numpy as np

from ase_uflow import predict

step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 4
print("formula         space group  a (Å)  supercell")
for fraction in np.linspace(0, 1, step_count + 2)[1:-1]:
    best = predict(f"Mg{1 - fraction:.2f}Ni{fraction:.2f}O", n=6, top=1, max_atoms=40)
    supercell, average = best[0], best.average_structures[0]
    formula, symbol = supercell.info["input_formula"], supercell.info["spacegroup_symbol"]
    print(f"{formula:15} {symbol:12} {average.lattice.a:.3f}  {supercell.get_chemical_formula()}")
    supercell.write(f"{formula}.extxyz")
