"""Layer constructors that all networks share."""

from torch import nn


def make_embedding(row_count: int, width: int, std: float = 0.3) -> nn.Embedding:
    """Return an embedding table initialised from a normal distribution with standard deviation `std`."""
    table = nn.Embedding(row_count, width)
    nn.init.normal_(table.weight, std=std)
    return table


def make_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    """Return a perceptron with one hidden layer and SiLU activation."""
    return nn.Sequential(nn.Linear(input_width, hidden_width), nn.SiLU(), nn.Linear(hidden_width, output_width))


def zero_parameters(layer: nn.Linear) -> nn.Linear:
    """Set the weight and bias of `layer` to zero, and return it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
