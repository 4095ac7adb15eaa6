"""Standard deviations and the softmax family, by an index in any order."""

from torch import Tensor

from ._route import run


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Compute each segment's standard deviation.

    Parameters
    ----------
    src, index, dim, dim_size
        See `scatter`.
    out : Tensor, optional
        A tensor that accumulates the squared deviations. It is not the one returned.
    unbiased : bool, optional
        Whether to divide by the count less 1.

    Returns
    -------
    Tensor
        0 for a segment of one member or none.

    Examples
    --------
    >>> scatter_std(torch.tensor([1.0, 3.0, 8.0]), torch.tensor([0, 0, 2]))
    tensor([1.4142, 0.0000, 0.0000])
    """
    return run("index", "std", src, index, dim, out, dim_size, float(unbiased))[0]


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Compute log(sum(exp(src))) of each segment, without overflow.

    Parameters
    ----------
    src, index, dim, out, dim_size
        See `scatter`.
    eps : float, optional
        Added to each segment's sum of ``exp(src - max)``.

    Returns
    -------
    Tensor
        0 where empty. NaN is passed over.

    Examples
    --------
    >>> scatter_logsumexp(torch.tensor([1.0, 3.0, 8.0]), torch.tensor([0, 0, 2]))
    tensor([3.1269, 0.0000, 8.0000])
    """
    return run("index", "logsumexp", src, index, dim, out, dim_size, eps)[0]


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Normalise exp(src) to sum to 1 within each segment.

    Parameters
    ----------
    src, index, dim, dim_size
        See `scatter`.

    Returns
    -------
    Tensor
        Of the shape of ``src``.

    Examples
    --------
    >>> scatter_softmax(torch.tensor([1.0, 3.0, 8.0]), torch.tensor([0, 0, 2]))
    tensor([0.1192, 0.8808, 1.0000])
    """
    return run("index", "softmax", src, index, dim, None, dim_size)[0]


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Compute the logarithm of `scatter_softmax`, without underflow.

    Parameters
    ----------
    src, index, dim, dim_size
        See `scatter`.
    eps : float, optional
        Added to each segment's sum of ``exp(src - max)``.

    Returns
    -------
    Tensor
        Of the shape of ``src``.

    Examples
    --------
    >>> scatter_log_softmax(torch.tensor([1.0, 3.0, 8.0]), torch.tensor([0, 0, 2]))
    tensor([-2.1269, -0.1269,  0.0000])
    """
    return run("index", "log_softmax", src, index, dim, None, dim_size, eps)[0]
