"""All distance tolerances (spglib's `symprec`) that the package uses, in Å."""

REPORTED_SYMPREC = 0.1  # for reported space groups, as in the Materials Project and CSPBench
CANDIDATE_SYMPREC = 0.05  # a generated candidate is relaxed in the symmetry that it has at this tolerance
TIGHT_SYMPREC = 0.01  # detects the symmetry that a structure gained during a relaxation
EXACT_SYMPREC = 1e-3  # symmetry at this tolerance is treated as intended, and is preserved
DISPLACED_SYMPREC = 1e-5  # finds the symmetry that a finite displacement or strain leaves
EVALUATION_PRIMITIVE_SYMPREC = 0.01  # reduces an evaluation target to its primitive cell

# Tried in order, to find supergroups of a candidate for a powder pattern.
SUPERGROUP_SYMPRECS = (2 * REPORTED_SYMPREC, REPORTED_SYMPREC / 2, REPORTED_SYMPREC / 5)
# Tried in order, until standardisation preserves the number of atoms in the primitive cell.
STANDARDISATION_SYMPRECS = (0.1, 0.03, 0.01, 0.001)
# The distance within which `is_possible_supercell` treats two atoms as translational copies.
SUPERCELL_PREFILTER_TOLERANCE = 3 * REPORTED_SYMPREC
