"""The ladder's upper rungs, as a PyTorch user would write them."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from peers.arrays import Arrays
from peers.cases import Case
from peers.operators import grkan, ladder

if TYPE_CHECKING:
    from torch import Tensor

    from peers.libraries.pytorch import Tensors

Shapes = dict[str, tuple[int, ...]]

SINKHORN_ROUNDS = 20
LEARNING_RATE = 1e-4
# Each of a layer's parameters, by its name in `torch.nn.TransformerEncoderLayer`.
ENCODER_NAMES = {
    "ln_1.": "norm1.",
    "attn.c_attn.": "self_attn.in_proj_",
    "attn.c_proj.": "self_attn.out_proj.",
    "ln_2.": "norm2.",
    "mlp.c_fc.": "linear1.",
    "mlp.c_proj.": "linear2.",
}


class Model:
    """A rung's sizes and switches. A size of 0 gets the default that `ops` gives it."""

    def __init__(self, case: Case) -> None:
        given = case.params
        self.rung = str(given["rung"])
        self.is_encoder, self.is_kan = self.rung.startswith("tiny"), self.rung.startswith("kan")
        layers, width, heads = (4, 256, 4) if self.is_encoder else (12, 768, 12)
        self.layers, self.width = int(given["layers"] or layers), int(given["width"] or width)
        self.heads = int(given["heads"] or ladder.usual_heads(self.width, heads))
        self.vocab, self.seq, self.groups = (int(given[n]) for n in ("vocab", "seq", "groups"))
        self.streams = int(given["streams"]) if self.is_kan and self.rung != "kan-plain" else 0

    def shapes(self) -> Shapes:
        """Each parameter, in the order of the flat `parameters` of `ops`."""
        w, n = self.width, self.streams
        layer: Shapes = {}
        for part, shape in zip(
            ENCODER_NAMES, [(w,), (3 * w, w), (w, w), (w,), (4 * w, w), (w, 4 * w)], strict=True
        ):
            layer |= {f"{part}weight": shape, f"{part}bias": shape[:1]}
        for part in ("mlp.act_1", "mlp.act_2") if self.is_kan else ():
            layer |= {f"{part}.a": (6,), f"{part}.b": (self.groups, 4)}
        for part in ("hyper_1", "hyper_2") if n else ():
            layer |= {f"{part}.phi": (n + 2, n, n * w), f"{part}.alpha": (3,)}
            layer |= {f"{part}.bias": (n + 2, n)}
        every: Shapes = {"wte.weight": (self.vocab, w), "wpe.weight": (self.seq, w)}
        every |= {f"h.{at}.{name}": of for at in range(self.layers) for name, of in layer.items()}
        last, shape = ("lm_head", (self.vocab, w)) if self.is_encoder else ("ln_f", (w,))
        every |= {f"{last}.weight": shape, f"{last}.bias": shape[:1]}
        return dict(sorted(every.items(), key=lambda item: math.prod(item[1]) % 8 != 0))

    def layer(self, x: "Tensor", p: "Tensors") -> "Tensor":
        """One layer, from its own parameters."""
        import torch

        for half in (1, 2):
            if not self.streams:
                x = x + self._sublayer(x, p, half)
                continue
            phi, alpha, bias = (p[f"hyper_{half}.{name}"] for name in ("phi", "alpha", "bias"))
            z = torch.nn.functional.rms_norm(x.flatten(2), [phi.shape[2]], eps=1e-6)
            raw = (z @ phi.flatten(0, 1).T).unflatten(2, bias.shape).to(x.dtype)
            scales = torch.cat([alpha[:2], alpha[2].expand(self.streams)])[:, None]
            maps = scales * (raw if self.rung == "kan-mhc" else raw.tanh()) + bias
            pre, post, res = maps[:, :, 0], maps[:, :, 1], maps[:, :, 2:]
            if self.rung == "kan-mhc":
                pre, post, res = pre.sigmoid(), 2 * post.sigmoid(), res.exp()
                for _ in range(SINKHORN_ROUNDS):
                    res = res / res.sum(2, keepdim=True)
                    res = res / res.sum(3, keepdim=True)
            branch = self._sublayer((pre[..., None] * x).sum(2), p, half)
            x = (res[..., None] * x[:, :, None]).sum(3) + post[..., None] * branch[:, :, None]
        return x

    def _sublayer(self, x: "Tensor", p: "Tensors", half: int) -> "Tensor":
        from torch.nn import functional

        def linear(x: "Tensor", name: str) -> "Tensor":
            return functional.linear(x, p[f"{name}.weight"], p[f"{name}.bias"])

        def rational(x: "Tensor", name: str) -> "Tensor":
            return grkan.rational(x, p[f"{name}.a"], p[f"{name}.b"])

        x = functional.layer_norm(x, [self.width], p[f"ln_{half}.weight"], p[f"ln_{half}.bias"])
        if half == 1:
            q, k, v = (
                linear(x, "attn.c_attn").unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            )
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return linear(mixed.transpose(1, 2).flatten(2), "attn.c_proj")
        if self.is_kan:
            x = rational(linear(rational(x, "mlp.act_1"), "mlp.c_fc"), "mlp.act_2")
        else:
            x = functional.gelu(linear(x, "mlp.c_fc"), approximate="tanh")
        return linear(x, "mlp.c_proj")

    def encoder_layer(self) -> Callable[["Tensor", "Tensors"], "Tensor"]:
        """PyTorch's own, in the place of `layer`."""
        import torch

        sizes = (self.width, self.heads, 4 * self.width)
        module = torch.nn.TransformerEncoderLayer(*sizes, 0.0, "gelu", batch_first=True)

        def layer(x: "Tensor", p: "Tensors") -> "Tensor":
            ends = ("weight", "bias")
            own = {new + end: p[old + end] for old, new in ENCODER_NAMES.items() for end in ends}
            return torch.func.functional_call(module, own, (x,))

        return layer

    def head(self, x: "Tensor", t: "Tensors") -> "Tensor":
        """The loss, or without targets the logits."""
        from torch.nn import functional

        if self.is_encoder:
            logits = functional.linear(x, t["lm_head.weight"], t["lm_head.bias"])
        else:
            x = x.sum(2) if self.streams else x
            x = functional.layer_norm(x, [self.width], t["ln_f.weight"], t["ln_f.bias"])
            logits = functional.linear(x, t["wte.weight"])
        if "targets" not in t:
            return logits
        return functional.cross_entropy(logits.flatten(0, 1), t["targets"].flatten().long())


def serves(hook: str, case: Case) -> bool:
    """Every rung that has a model."""
    return "inputs" in case.tensors


def inputs(case: Case) -> Arrays:
    """The tokens, and each parameter by its name, near where training starts it."""
    model, generator = Model(case), np.random.default_rng(0)
    ids = (name for name in ("inputs", "targets") if name in case.tensors)
    drawn: Arrays = {
        n: generator.integers(model.vocab, size=case.tensors[n].shape, dtype=np.int32) for n in ids
    }
    for name, shape in model.shapes().items():
        centre: Any = 0.0
        scale = 0.1 if len(shape) == 1 else shape[-1] ** -0.5
        if "act_" in name:
            a, b = ladder.IDENTITY if "act_1" in name else ladder.SWISH
            centre, scale = (a, 1e-4) if name.endswith("a") else (b, 1e-2)
        elif "hyper" in name and not name.endswith("phi"):
            n = model.streams
            centre = 0.2 if name.endswith("alpha") else [[1 / n] * n, [1] * n, *np.eye(n)]
            scale = 0.1
        elif "ln_" in name and name.endswith("weight"):
            centre = 1.0
        elif "c_proj" in name:
            scale /= math.sqrt(2 * model.layers)
        drawn[name] = generator.standard_normal(shape, np.float32) * np.float32(scale) + np.asarray(
            centre, np.float32
        )
    return drawn


def expected(case: Case, t: Arrays) -> Arrays:
    """Nothing: `python3 -m peers.gradients` compares a model's results."""
    return {}


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """One eager run."""
    return Run(case, t, compiled=False)()


class Run:
    """A rung that is ready to be called. On a GPU it runs under autocast, and scales an f16 loss.

    `torch.compile` gets one layer, which all the layers share, and the head. Compiling the whole
    model would take many times as long.
    """

    def __init__(self, case: Case, t: "Tensors", compiled: bool) -> None:
        import torch

        self.model, self.t = Model(case), t
        self.parameters = {name: t[name] for name in self.model.shapes()}
        for parameter in self.parameters.values():
            parameter.requires_grad_("targets" in t)
        self.layer = self.model.encoder_layer() if self.model.is_encoder else self.model.layer
        self.head = self.model.head
        if compiled:
            torch.compiler.reset()
            self.layer, self.head = (
                torch.compile(f, fullgraph=True, dynamic=False) for f in (self.layer, self.head)
            )
        self.dtype = (
            {"f16": torch.float16, "bf16": torch.bfloat16}.get(case.params["dtype"])
            if t["inputs"].is_cuda
            else None
        )
        self.scaler = torch.amp.GradScaler(enabled=self.dtype == torch.float16)
        self.optimiser = None
        if self.model.rung == "kan-step":
            self.optimiser = torch.optim.AdamW(self.parameters.values(), LEARNING_RATE, fused=True)

    def forward(self) -> "Tensor":
        """The loss, or the logits."""
        from torch.nn import functional
        from torch.utils.checkpoint import checkpoint

        model, t = self.model, self.t
        x = functional.embedding(t["inputs"], t["wte.weight"]) + t["wpe.weight"]
        if model.streams:
            x = x[:, :, None].repeat(1, 1, model.streams, 1)
        for prefix in (f"h.{at}." for at in range(model.layers)):
            own = {
                name.removeprefix(prefix): of for name, of in t.items() if name.startswith(prefix)
            }
            is_recomputed = model.rung in ("kan-checkpoint", "kan-step")
            x = (
                checkpoint(self.layer, x, own, use_reentrant=False)
                if is_recomputed
                else self.layer(x, own)
            )
        return self.head(x, t)

    def __call__(self) -> "Tensors":
        """Leaves each parameter's gradient in its `grad`."""
        import torch

        with torch.autocast("cuda", self.dtype, enabled=self.dtype is not None):
            result = self.forward()
        if "targets" not in self.t:
            return {"logits": result}
        for parameter in self.parameters.values():
            parameter.grad = None
        self.scaler.scale(result).backward()
        if self.optimiser:
            self.scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), 1.0, foreach=True)
            self.scaler.step(self.optimiser)
            self.scaler.update()
        return {"loss": result.detach()}
