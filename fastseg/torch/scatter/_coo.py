"""Reductions and gathers by a sorted index, along the last axis that it has."""

from torch import Tensor

from ._route import check_reduce, run


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the rows of ``src`` that have the same index.

    Parameters
    ----------
    src : Tensor
        The data.
    index : Tensor
        Each row's segment, broadcast to the leading axes of ``src``. Its last axis has the members.
    out : Tensor, optional
        A tensor to accumulate into.
    dim_size : int, optional
        The number of segments, if there is no ``out``. By default the largest index + 1.
    reduce : {"sum", "add", "mean", "min", "max"}, optional
        The reduction.

    Returns
    -------
    Tensor
        ``out`` if it is given. An empty segment is 0.

    Examples
    --------
    >>> segment_coo(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]), reduce="max")
    tensor([4, 0, 8])
    """
    step = check_reduce(reduce, takes_mul=False)
    return run("index", step, src, index, index.dim() - 1, out, dim_size)[0]


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Sum the members of each segment.

    Parameters
    ----------
    src, index, out, dim_size
        See `segment_coo`.

    Returns
    -------
    Tensor
        0 where empty.

    Examples
    --------
    >>> segment_sum_coo(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([6, 0, 8])
    """
    return run("index", "sum", src, index, index.dim() - 1, out, dim_size)[0]


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Do as `segment_sum_coo` does.

    Parameters
    ----------
    src, index, out, dim_size
        See `segment_coo`.

    Returns
    -------
    Tensor
        0 where empty.

    Examples
    --------
    >>> segment_add_coo(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([6, 0, 8])
    """
    return run("index", "sum", src, index, index.dim() - 1, out, dim_size)[0]


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Average the members of each segment.

    Parameters
    ----------
    src, index, out, dim_size
        See `segment_coo`.

    Returns
    -------
    Tensor
        0 where empty. The mean of integers is floored.

    Examples
    --------
    >>> segment_mean_coo(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([3, 0, 8])
    """
    return run("index", "mean", src, index, index.dim() - 1, out, dim_size)[0]


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find each segment's minimum and its position.

    Parameters
    ----------
    src, index, out, dim_size
        See `segment_coo`.

    Returns
    -------
    values, positions : Tensor
        0 and the number of members where empty. NaN is passed over, and the first tie wins.

    Examples
    --------
    >>> segment_min_coo(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    (tensor([2, 0, 8]), tensor([0, 3, 2]))
    """
    values, positions = run("index", "argmin", src, index, index.dim() - 1, out, dim_size)
    return values, positions


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find each segment's maximum and its position.

    Parameters
    ----------
    src, index, out, dim_size
        See `segment_coo`.

    Returns
    -------
    values, positions : Tensor
        0 and the number of members where empty. NaN is passed over, and the first tie wins.

    Examples
    --------
    >>> segment_max_coo(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    (tensor([4, 0, 8]), tensor([1, 3, 2]))
    """
    values, positions = run("index", "argmax", src, index, index.dim() - 1, out, dim_size)
    return values, positions


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each member its segment's row.

    Parameters
    ----------
    src : Tensor
        One row per segment.
    index : Tensor
        See `segment_coo`.
    out : Tensor, optional
        A tensor to overwrite.

    Returns
    -------
    Tensor
        One row per member.

    Examples
    --------
    >>> gather_coo(torch.tensor([2, 4, 8]), torch.tensor([0, 0, 2]))
    tensor([2, 2, 8])
    """
    return run("index", "gather", src, index, index.dim() - 1, out, None)[0]
