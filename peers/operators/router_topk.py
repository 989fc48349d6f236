"""The router, then scoring, group limits, top-k and renormalisation."""

from typing import TYPE_CHECKING

import numpy as np

from peers.arrays import Array, Arrays
from peers.cases import Case
from peers.operators import router

if TYPE_CHECKING:
    from peers.libraries.pytorch import Tensors

inputs = router.inputs


def _score(kind: str, logits: Array) -> Array:
    if kind == "softmax":
        scores = np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))
    elif kind == "sigmoid":
        scores = 1 / (1 + np.exp(-logits))
    else:
        scores = np.sqrt(np.logaddexp(0, logits))
    return np.asarray(scores)


def expected(case: Case, t: Arrays) -> Arrays:
    """The formula in NumPy. The ids aren't compared, since a near tie may change them."""
    p, logits = case.params, router.expected(case, t)["logits"]
    scores = _score(p["score"], logits)
    keys = (scores + t.get("score_bias", 0)).reshape(len(scores), p["groups"], -1)
    ranks = np.sort(keys)[..., -2 if "score_bias" in t else -1 :].sum(-1)
    places = np.argsort(np.argsort(-ranks))
    kept = np.where((places < p["top_groups"])[..., None], keys, -np.inf).reshape(scores.shape)
    weights = np.take_along_axis(scores, np.argsort(-kept)[:, : p["top_k"]], -1)
    if p["renormalize"]:
        weights = weights / (weights.sum(-1, keepdims=True) + 1e-20)
    return {"logits": logits, "weights": weights * p["scale"]}


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """The steps that transformers takes, without those that a model doesn't need."""
    import torch

    p, logits = case.params, router.in_torch(case, t)["logits"]
    if p["score"] == "sqrt-softplus":
        scores = torch.nn.functional.softplus(logits).sqrt()
    else:
        scores = logits.softmax(-1) if p["score"] == "softmax" else logits.sigmoid()
    keys = scores + t["score_bias"] if "score_bias" in t else scores
    if p["top_groups"] < p["groups"]:
        grouped = keys.view(len(keys), p["groups"], -1)
        ranks = grouped.topk(min(1 + ("score_bias" in t), grouped.shape[-1])).values.sum(-1)
        dropped = torch.ones_like(ranks, dtype=torch.bool)
        dropped = dropped.scatter(1, ranks.topk(p["top_groups"]).indices, False)
        keys = grouped.masked_fill(dropped[..., None], -torch.inf).flatten(1)
    ids = keys.topk(p["top_k"]).indices
    weights = scores.gather(1, ids)
    if p["renormalize"]:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    if p["scale"] != 1:
        weights = weights * p["scale"]
    return {"logits": logits, "ids": ids, "weights": weights}
