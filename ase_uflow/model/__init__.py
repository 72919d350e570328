"""The networks, their sampler and their file formats. Imports only torch, numpy and safetensors."""
