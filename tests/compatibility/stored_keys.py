"""The keys that version 0.3.0 wrote into files. Changing one breaks users' files unless a migration maps it."""


def split_keys(text):
    return set(text.split())


CHECKPOINT_TENSOR_KEYS = split_keys("""
    flow.blocks.0.contract.weight flow.blocks.0.expand.weight flow.blocks.0.mix.weight
    flow.blocks.0.query_key_value.weight flow.conditioning.atoms.weight flow.conditioning.chemistry.bias
    flow.conditioning.chemistry.weight flow.conditioning.code.weight flow.conditioning.code_projection.weight
    flow.conditioning.count.weight flow.conditioning.element.weight flow.conditioning.formula.0.bias
    flow.conditioning.formula.0.weight flow.conditioning.formula.2.bias flow.conditioning.formula.2.weight
    flow.conditioning.group.weight flow.conditioning.index.weight flow.conditioning.label.0.bias
    flow.conditioning.label.0.weight flow.conditioning.label.2.bias flow.conditioning.label.2.weight
    flow.conditioning.multiplicity.weight flow.conditioning.rank.weight flow.conditioning.site.weight
    flow.conditioning.site_geometry.bias flow.conditioning.site_geometry.weight flow.conditioning.system.weight
    flow.final_modulation.bias flow.final_modulation.weight flow.head.bias flow.head.weight flow.interval.weight
    flow.modulations.0.bias flow.modulations.0.weight flow.state.bias flow.state.weight flow.time.0.bias
    flow.time.0.weight flow.time.2.bias flow.time.2.weight proposer.atoms.weight
    proposer.blocks.entry.0.contract.weight proposer.blocks.entry.0.expand.weight proposer.blocks.entry.1.bias
    proposer.blocks.entry.1.weight proposer.blocks.entry_in_formula.0.contract.weight
    proposer.blocks.entry_in_formula.0.expand.weight proposer.blocks.entry_in_formula.1.bias
    proposer.blocks.entry_in_formula.1.weight proposer.blocks.formula.0.contract.weight
    proposer.blocks.formula.0.expand.weight proposer.blocks.formula.1.contract.weight
    proposer.blocks.formula.1.expand.weight proposer.blocks.formula.2.bias proposer.blocks.formula.2.weight
    proposer.blocks.group.0.contract.weight proposer.blocks.group.0.expand.weight
    proposer.blocks.group.1.contract.weight proposer.blocks.group.1.expand.weight proposer.blocks.group.2.bias
    proposer.blocks.group.2.weight proposer.blocks.site.0.contract.weight proposer.blocks.site.0.expand.weight
    proposer.blocks.site.1.contract.weight proposer.blocks.site.1.expand.weight
    proposer.blocks.site.2.contract.weight proposer.blocks.site.2.expand.weight proposer.blocks.site.3.bias
    proposer.blocks.site.3.weight proposer.chemistry.0.bias proposer.chemistry.0.weight proposer.chemistry.2.bias
    proposer.chemistry.2.weight proposer.count.weight proposer.element.weight proposer.group.weight
    proposer.group_head.bias proposer.group_head.weight proposer.place.weight proposer.previous_gate
    proposer.remaining.weight proposer.role.weight proposer.site.weight proposer.site_head.weight
    proposer.site_kind.weight proposer.site_kind_head.weight proposer.units.weight proposer.units_head.bias
    proposer.units_head.weight scorer.alone.0.bias scorer.alone.0.weight scorer.alone.2.bias scorer.alone.2.weight
    scorer.centres scorer.direct.bias scorer.direct.weight scorer.element.weight scorer.in_formula.0.bias
    scorer.in_formula.0.weight scorer.in_formula.2.bias scorer.in_formula.2.weight scorer.kernel.0.bias
    scorer.kernel.0.weight scorer.kernel.2.bias scorer.kernel.2.weight scorer.prior.0.bias scorer.prior.0.weight
    scorer.prior.2.bias scorer.prior.2.weight scorer.spreads scorer.support scorer.unknown.bias
    scorer.unknown.weight tables.basis tables.cosets tables.descriptors tables.element_rank tables.element_seen
    tables.first_site tables.log_volume tables.multiplicity tables.origin tables.projector tables.rotations
    tables.site_images tables.strain_projector tables.translations vocabulary.groups vocabulary.keys
    vocabulary.roles vocabulary.sites vocabulary.sizes
""")
CHECKPOINT_DESCRIPTION_KEYS = split_keys("format_version architecture max_atoms history ranking ranking_potential")
ARCHITECTURE_KEYS = split_keys("""
    backbone representation symmetry ordering formula_embedding chemistry width depth heads mlp_ratio element_width
    shared_modulation proposer_width code_width scorer_width reassignment max_atoms max_orbits
""")
RANKING_COEFFICIENTS = {
    "log_prior": 1.0983,
    "enthalpy": -69.3894,
    "log_atoms": -0.2049,
    "log_symmetry": 0.3745,
    "relaxation": -2.3523,
    "metal_enthalpy": 48.5652,
    "found": 3.7159,
    "found.log_prior": 0.8781,
    "found.enthalpy": -34.6627,
    "found.log_atoms": -0.3785,
    "found.log_symmetry": 0.6545,
    "found.relaxation": -5.2266,
    "found.metal_enthalpy": -8.399,
}

DATASET_KEYS = split_keys("""
    format_version tables.descriptors tables.element_rank tables.element_seen tables.log_volume tables.basis
    tables.rotations tables.translations tables.strain_projector tables.first_site tables.multiplicity tables.origin
    tables.projector tables.cosets tables.site_images
    train.groups train.cells train.orbit_counts train.orbit_numbers train.orbit_sites train.orbit_offsets
    train.atom_counts train.numbers train.fractional train.niggli_cells train.niggli_positions train.e_above_hull
    train.observed train.report_count
    val.groups val.cells val.orbit_counts val.orbit_numbers val.orbit_sites val.orbit_offsets val.atom_counts
    val.numbers val.fractional val.niggli_cells val.niggli_positions val.e_above_hull val.observed
    val.report_count
""")

TRAINING_RUN_KEYS = split_keys("data recipe epochs minutes init only")
TRAINING_PROGRESS_KEYS = split_keys("step seconds epochs progress best_match")
TRAINING_LOG_KEYS = TRAINING_PROGRESS_KEYS | split_keys("network train val match")
OPTIMIZER_KEYS = split_keys("""
    epochs batch optimizer learning_rate table_rate weight_decay warmup decay ema substitution substitution_until
""")
FLOW_KEYS = split_keys("""
    substitution_balance orbit_substitution
    flow_ratio meanflow_from pinned time_mean time_std weight_power tangent label_dropout code_dropout guidance balance
    spare_large
""")
RECIPE_KEYS_BY_NETWORK = {
    "proposer": OPTIMIZER_KEYS | split_keys("dropout laboratory simplicity time_share"),
    "scorer": OPTIMIZER_KEYS | split_keys("laboratory time_share"),
    "flow": OPTIMIZER_KEYS | FLOW_KEYS,
}

CAMPAIGN_COLUMNS_BY_TABLE = {
    "uflow_campaign": ["format_version", "settings"],
    "uflow_formulas": ["compound", "failure"],
}
CAMPAIGN_SETTING_KEYS = split_keys("""
    n z top pressure_gpa spacegroup cell order relaxer ranker fmax max_steps relax_all supercells rng checkpoint steps
    templates bf16
""")
CSV_COLUMNS = [
    *("formula", "rank", "atoms", "volume_per_atom", "spacegroup_number", "spacegroup_symbol", "symprec"),
    *("enthalpy_per_atom", "potential", "pressure_gpa", "converged", "candidates"),
]
CAMPAIGN_CSV_COLUMNS = [*CSV_COLUMNS, "probability", "structure_type", "dimensionality", "supercell_formula", "problem"]
HULL_CSV_COLUMNS = [*CSV_COLUMNS, "formation_enthalpy", "energy_above_hull", "hull_margin"]
HULL_CSV_COLUMNS += ["decomposition", "energy_correction", "problem"]

FAILURE_PREFIX_BY_KIND = {
    "overlap": "collapsed",
    "collapsed": "collapsed",
    "exploded": "exploded",
    "not_finite": "failed",
    "calculator_error": "failed",
    "not_pursued": "not pursued",
    "outside_top": "outside the top",
    "polytype": "outside the top",
}

GENERATION_INFO_KEYS = split_keys("""
    uflow_proposal
    uflow_checkpoint uflow_weights uflow_steps uflow_seed uflow_index uflow_draws uflow_prior uflow_spacegroup
    uflow_probability
""")
RELAXATION_INFO_KEYS = split_keys("potential pressure_gpa relaxation_steps converged enthalpy_per_atom")
RANKING_INFO_KEYS = split_keys("""
    candidates unstable probability rank order lowest_enthalpy spacegroup_number spacegroup_symbol symprec
    structure_type known_type dimensionality
""")
HULL_INFO_KEYS = split_keys("compound formation_enthalpy energy_above_hull hull_margin")
CONDITIONAL_INFO_KEYS = split_keys("""
    uflow_template uflow_cell_atoms enthalpy_history failure failure_kind potential_probe relaxer extrapolated
    decomposition energy_correction included
    distortion_of polytypes source fit rwp solved wavelength zero_shift
""")
PREDICTION_INFO_KEYS = GENERATION_INFO_KEYS | RELAXATION_INFO_KEYS | RANKING_INFO_KEYS
CAMPAIGN_ROW_KEYS = PREDICTION_INFO_KEYS | {"compound"}
ALL_INFO_KEYS = PREDICTION_INFO_KEYS | HULL_INFO_KEYS | CONDITIONAL_INFO_KEYS
