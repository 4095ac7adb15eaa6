"""Reductions and gathers by offsets, along the last axis that they have."""

from torch import Tensor

from ._route import check_reduce, run


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the rows of ``src`` that lie between each two offsets.

    Parameters
    ----------
    src : Tensor
        The data.
    indptr : Tensor
        Rising offsets along its last axis: one more than there are segments. Its other axes are
        broadcast to the leading ones of ``src``. Rows outside the offsets are left out.
    out : Tensor, optional
        A tensor to overwrite.
    reduce : {"sum", "add", "mean", "min", "max"}, optional
        The reduction.

    Returns
    -------
    Tensor
        ``out`` if it is given. An empty segment is 0.

    Examples
    --------
    >>> segment_csr(torch.tensor([2, 4, 8]), torch.tensor([0, 2, 2, 3]), reduce="max")
    tensor([4, 0, 8])
    """
    step = check_reduce(reduce, takes_mul=False)
    return run("indptr", step, src, indptr, indptr.dim() - 1, out, None)[0]


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Sum the members of each segment.

    Parameters
    ----------
    src, indptr, out
        See `segment_csr`.

    Returns
    -------
    Tensor
        0 where empty.

    Examples
    --------
    >>> segment_sum_csr(torch.tensor([2, 4, 8]), torch.tensor([0, 2, 2, 3]))
    tensor([6, 0, 8])
    """
    return run("indptr", "sum", src, indptr, indptr.dim() - 1, out, None)[0]


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Do as `segment_sum_csr` does.

    Parameters
    ----------
    src, indptr, out
        See `segment_csr`.

    Returns
    -------
    Tensor
        0 where empty.

    Examples
    --------
    >>> segment_add_csr(torch.tensor([2, 4, 8]), torch.tensor([0, 2, 2, 3]))
    tensor([6, 0, 8])
    """
    return run("indptr", "sum", src, indptr, indptr.dim() - 1, out, None)[0]


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Average the members of each segment.

    Parameters
    ----------
    src, indptr, out
        See `segment_csr`.

    Returns
    -------
    Tensor
        0 where empty. The mean of integers is floored.

    Examples
    --------
    >>> segment_mean_csr(torch.tensor([2, 4, 8]), torch.tensor([0, 2, 2, 3]))
    tensor([3, 0, 8])
    """
    return run("indptr", "mean", src, indptr, indptr.dim() - 1, out, None)[0]


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find each segment's minimum and its position.

    Parameters
    ----------
    src, indptr, out
        See `segment_csr`.

    Returns
    -------
    values, positions : Tensor
        0 and the number of members where empty. NaN is passed over, and the first tie wins.

    Examples
    --------
    >>> segment_min_csr(torch.tensor([2, 4, 8]), torch.tensor([0, 2, 2, 3]))
    (tensor([2, 0, 8]), tensor([0, 3, 2]))
    """
    values, positions = run("indptr", "argmin", src, indptr, indptr.dim() - 1, out, None)
    return values, positions


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find each segment's maximum and its position.

    Parameters
    ----------
    src, indptr, out
        See `segment_csr`.

    Returns
    -------
    values, positions : Tensor
        0 and the number of members where empty. NaN is passed over, and the first tie wins.

    Examples
    --------
    >>> segment_max_csr(torch.tensor([2, 4, 8]), torch.tensor([0, 2, 2, 3]))
    (tensor([4, 0, 8]), tensor([1, 3, 2]))
    """
    values, positions = run("indptr", "argmax", src, indptr, indptr.dim() - 1, out, None)
    return values, positions


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each member its segment's row.

    Parameters
    ----------
    src : Tensor
        One row per segment.
    indptr : Tensor
        See `segment_csr`.
    out : Tensor, optional
        A tensor to overwrite between the first offset and the last.

    Returns
    -------
    Tensor
        One row per member, up to the last offset.

    Examples
    --------
    >>> gather_csr(torch.tensor([2, 4, 8]), torch.tensor([0, 2, 2, 3]))
    tensor([2, 2, 8])
    """
    return run("indptr", "gather", src, indptr, indptr.dim() - 1, out, None)[0]
