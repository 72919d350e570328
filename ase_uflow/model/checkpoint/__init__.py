"""The checkpoint format: one safetensors file with the weights, the tables and a JSON description."""
