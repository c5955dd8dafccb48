"""Sums and means over the tokens that count."""

from torch import Tensor


def sequence_sums(values: Tensor, mask: Tensor) -> Tensor:
    """Of the shape (sequences, 1), so that it spreads over tokens."""
    return values.where(mask, 0.0).sum(dim=1, keepdim=True)


def sequence_means(values: Tensor, mask: Tensor) -> Tensor:
    return sequence_sums(values, mask) / mask.sum(dim=1, keepdim=True).clamp(min=1)


def token_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0.0).sum() / mask.sum().clamp(min=1)


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    """To mean 0 and sample variance 1 over all tokens."""
    centred = values - token_mean(values, mask)
    variance = centred.square().where(mask, 0.0).sum() / (mask.sum() - 1).clamp(min=1)
    return centred * (variance + 1e-8).rsqrt()
