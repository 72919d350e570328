"""The ablation, backbone and objective comparisons of the uFlowCSP paper, at equal training budgets."""
