"""Reductions by an index in any order."""

from torch import Tensor

from ._route import check_reduce, run


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the elements of ``src`` that have the same index along one axis.

    Parameters
    ----------
    src : Tensor
        The data.
    index : Tensor
        Each element's segment. A vector lies along ``dim``. Any other rank lines up with the
        leading axes of ``src``, and is broadcast to its shape.
    dim : int, optional
        The axis that holds the members.
    out : Tensor, optional
        A tensor to accumulate into.
    dim_size : int, optional
        The number of segments, if there is no ``out``. By default the largest index + 1.
    reduce : {"sum", "add", "mul", "mean", "min", "max"}, optional
        The reduction.

    Returns
    -------
    Tensor
        ``out`` if it is given. An empty segment is 0, or 1 for "mul".

    Examples
    --------
    >>> scatter(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]), reduce="max")
    tensor([4, 0, 8])
    """
    step = check_reduce(reduce, takes_mul=True)
    return run("index", step, src, index, dim, out, dim_size)[0]


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Sum the members of each segment.

    Parameters
    ----------
    src, index, dim, out, dim_size
        See `scatter`.

    Returns
    -------
    Tensor
        0 where empty.

    Examples
    --------
    >>> scatter_sum(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([6, 0, 8])
    """
    return run("index", "sum", src, index, dim, out, dim_size)[0]


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Do as `scatter_sum` does.

    Parameters
    ----------
    src, index, dim, out, dim_size
        See `scatter`.

    Returns
    -------
    Tensor
        0 where empty.

    Examples
    --------
    >>> scatter_add(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([6, 0, 8])
    """
    return run("index", "sum", src, index, dim, out, dim_size)[0]


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Multiply the members of each segment.

    Parameters
    ----------
    src, index, dim, out, dim_size
        See `scatter`.

    Returns
    -------
    Tensor
        1 where empty.

    Examples
    --------
    >>> scatter_mul(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([8, 1, 8])
    """
    return run("index", "mul", src, index, dim, out, dim_size)[0]


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Average the members of each segment.

    Parameters
    ----------
    src, index, dim, out, dim_size
        See `scatter`.

    Returns
    -------
    Tensor
        0 where empty. The mean of integers is floored.

    Examples
    --------
    >>> scatter_mean(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([3, 0, 8])
    """
    return run("index", "mean", src, index, dim, out, dim_size)[0]


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each segment's minimum and its position.

    Parameters
    ----------
    src, index, dim, out, dim_size
        See `scatter`.

    Returns
    -------
    values, positions : Tensor
        0 and the number of members where empty. NaN is passed over, and the first tie wins.

    Examples
    --------
    >>> scatter_min(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    (tensor([2, 0, 8]), tensor([0, 3, 2]))
    """
    values, positions = run("index", "argmin", src, index, dim, out, dim_size)
    return values, positions


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each segment's maximum and its position.

    Parameters
    ----------
    src, index, dim, out, dim_size
        See `scatter`.

    Returns
    -------
    values, positions : Tensor
        0 and the number of members where empty. NaN is passed over, and the first tie wins.

    Examples
    --------
    >>> scatter_max(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    (tensor([4, 0, 8]), tensor([1, 3, 2]))
    """
    values, positions = run("index", "argmax", src, index, dim, out, dim_size)
    return values, positions
