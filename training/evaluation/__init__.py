"""Evaluation of a checkpoint under the MP-20 and CSPBench protocols."""
