"""These settings choose the optimizer and its schedule. The defaults are the paper's."""

from dataclasses import dataclass

from nmt.config.validation import PartSettings, setting


@dataclass(frozen=True)
class OptimConfig:
    name: str = setting(
        "adam",
        "The optimizer. `muon` updates the layers' matrices and leaves the rest to Adam.",
        fixed=True,
        part="optimizer",
    )
    lr: float | None = setting(
        None,
        "The peak learning rate; null is the paper's (d_model * warmup_steps)^-0.5. With Muon it "
        "is for embeddings, norms and biases, and the layers' matrices get `optim.muon_lr`.",
        gt=0,
    )
    relative_lr: float | None = setting(
        None,
        "In place of `optim.lr`, Adam's peak rate as a share of each parameter's typical size.",
        gt=0,
    )
    schedule: str = setting(
        "inverse_sqrt", "How the learning rate changes during the run.", part="schedule"
    )
    warmup_steps: int = setting(4000, "Updates over which the rate rises.", ge=1)
    decay_from: float = setting(
        0.0, "Share of the run after which `linear` and `cosine` start to fall.", ge=0, lt=1
    )
    beta1: float = setting(0.9, "Adam's first-moment decay.", ge=0, lt=1)
    beta2: float = setting(0.98, "Adam's second-moment decay.", ge=0, lt=1)
    eps: float = setting(1e-9, "Adam's epsilon.", gt=0)
    weight_decay: float = setting(0.0, "Decoupled weight decay of the layers' matrices.", ge=0)
    muon_lr: float = setting(0.02, "Muon's peak rate.", gt=0)
    muon_momentum: float = setting(0.95, "Muon's Nesterov momentum.", ge=0, lt=1)
    clip_norm: float | None = setting(None, "Scale longer gradients down to this norm.", gt=0)
    parts: PartSettings = setting(
        {}, "An optimizer's or a schedule's own settings, as `optim.parts.NAME.KEY`."
    )
