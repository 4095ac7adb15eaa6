"""A graph attention layer (Velickovic et al., 2018), forward and backward, with no framework."""

from collections.abc import Callable

import numpy as np

import fastseg

Arrays = dict[str, np.ndarray]

NEGATIVE_SLOPE = 0.2


class GraphAttention:
    """Each node averages its neighbours' projected features, weighted by attention per head."""

    def __init__(self, sources: np.ndarray, targets: np.ndarray, nodes: int) -> None:
        # The edges are checked and grouped once, for every forward and backward pass to come.
        self.by_source = fastseg.Segments.from_ids(sources, nodes)
        self.by_target = fastseg.Segments.from_ids(targets, nodes)
        self.neighbours = fastseg.Segments.from_ids(targets, nodes, indices=sources)

    def __call__(
        self, features: np.ndarray, projection: np.ndarray, attention: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Arrays]]:
        """Return the output, and a function from its cotangent to the arguments' gradients.

        Shapes: features (nodes, inputs), projection (inputs, heads, width), attention
        (2, heads, width) for an edge's source and target, and the output (nodes, heads, width).
        """
        hidden = np.einsum("ni,ihw->nhw", features, projection)
        ends = np.einsum("nhw,ehw->enh", hidden, attention)
        source_scores, pull_source = fastseg.vjp(self.by_source.broadcast, ends[0])
        target_scores, pull_target = fastseg.vjp(self.by_target.broadcast, ends[1])
        scores = source_scores + target_scores
        slopes = np.where(scores > 0, 1, NEGATIVE_SLOPE).astype(scores.dtype)
        weights, pull_softmax = fastseg.vjp(self.by_target.softmax, slopes * scores)
        # No (edges, heads, width) array of messages is built, in either direction.
        output, pull_sum = fastseg.vjp(
            self.neighbours.sum, hidden, weights=weights, wrt=("data", "weights")
        )

        def backward(d_output: np.ndarray) -> Arrays:
            d_hidden, d_weights = pull_sum(d_output)
            d_scores = slopes * pull_softmax(d_weights)
            d_ends = np.stack([pull_source(d_scores), pull_target(d_scores)])
            d_hidden += np.einsum("enh,ehw->nhw", d_ends, attention)
            return {
                "features": np.einsum("nhw,ihw->ni", d_hidden, projection),
                "projection": np.einsum("ni,nhw->ihw", features, d_hidden),
                "attention": np.einsum("enh,nhw->ehw", d_ends, hidden),
            }

        return output, backward


def finite_differences(loss: Callable[[], float], array: np.ndarray) -> np.ndarray:
    """The gradient of `loss`, from nudging each element of an array that it reads."""
    step = 1e-6
    gradient = np.empty_like(array)
    for position, value in np.ndenumerate(array):
        array[position] = value + step
        above = loss()
        array[position] = value - step
        gradient[position] = (above - loss()) / (2 * step)
        array[position] = value
    return gradient


def main() -> None:
    rng = np.random.default_rng(0)
    nodes, edges, inputs, heads, width = 30, 90, 5, 2, 3
    layer = GraphAttention(*rng.integers(0, nodes, (2, edges)), nodes)
    arguments = {
        "features": rng.normal(size=(nodes, inputs)),
        "projection": rng.normal(size=(inputs, heads, width)) / np.sqrt(inputs),
        "attention": rng.normal(size=(2, heads, width)),
    }
    goal = rng.normal(size=(nodes, heads, width))

    def loss() -> float:
        return np.sum((layer(**arguments)[0] - goal) ** 2) / 2

    output, backward = layer(**arguments)
    print(f"{layer.neighbours}\noutput {output.shape}, loss {loss():.3f}")
    for name, gradient in backward(output - goal).items():
        estimate = finite_differences(loss, arguments[name])
        np.testing.assert_allclose(gradient, estimate, rtol=1e-5, atol=1e-6)
        error = np.abs(gradient - estimate).max()
        print(f"gradient of {name} {gradient.shape} is within {error:.0e} of finite differences")


if __name__ == "__main__":
    main()
