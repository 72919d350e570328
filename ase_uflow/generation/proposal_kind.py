"""The values of `info["uflow_proposal"]`. Does not import torch."""

from enum import StrEnum


class ProposalKind(StrEnum):
    """What a sample is conditioned on."""

    KNOWN_TYPE = "known_type"
    REASSIGNED_TYPE = "reassigned_type"
    ORDERING = "ordering"  # of two elements on the sites of one element of a known type
    LABEL = "label"  # a space group and Wyckoff positions, without a structure type
    TEMPLATE = "template"
    UNCONDITIONED = "unconditioned"
