"""The flags of training. `criterions/config.py` gives each criterion its defaults for them."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum

from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from dorb_fairseq.flags import check_ranges, flag, flag_name
from dorb_fairseq.objectives.prior import REFERENCE_SHARE, SHARE_RANGE
from dorb_fairseq.training.estimators import ESTIMATORS

ADVANTAGES: Any = ChoiceEnum(list(ESTIMATORS))
SMOOTHINGS: Any = ChoiceEnum(["exp", "add_one"])
LEVELS: Any = ChoiceEnum(["sentence", "corpus"])
FEEDBACKS: Any = ChoiceEnum(["level", "gain", "agreement"])
PRIORS: Any = ChoiceEnum(["none", "fixed", "adaptive"])
CONTEXTS: Any = ChoiceEnum(["reference", "sample"])
DECODERS: Any = ChoiceEnum(["auto", "generic"])
AVERAGES: Any = ChoiceEnum(["none", "recent"])
_STORED_BETA = 0.05  # in every checkpoint of version 0.1, even one without a prior
_PRIOR_FLAGS = ("prior_temperature", "prior_reference_share", "prior_context")


@dataclass
class TrainingConfig:
    # Which reward counts now
    rewards: str = flag(
        "bleu", "comma-separated rewards, each NAME or FILE.py:function, then any :option=value"
    )
    reward_lang: Optional[str] = flag(
        None, "language of the outputs, or NAME=CODE pairs; by default the task's, row by row"
    )
    reward_level: LEVELS = flag(
        "sentence", "an output earns its own score, or its effect on the validation corpus's score"
    )
    bleu_smoothing: SMOOTHINGS = flag("exp", "how BLEU rewards smooth one sentence's counts")
    bleu_reference_scale: float = flag(
        1.0, "BLEU rewards take a reference as this many times as long, against shrinking", 0.5, 2
    )
    reward_schedule: str = flag("weighted", "sm, hm, alternate, random, weighted or FILE.py:Class")
    reward_weights: Optional[str] = flag(
        None, "comma-separated weights for the weighted schedule; by default the mean"
    )
    bandit_gamma: float = flag(0.15, "Exp3's exploration rate", 1e-6, 1)
    bandit_round: int = flag(10, "updates between two scorings of validation data", 1)
    controller_round: int = flag(30, "updates between two choices of hm's controller", 1)
    bandit_history: int = flag(20, "past rounds that scale a score or average agreement", 2)
    bandit_valid_size: int = flag(200, "validation inputs scored each round; 0 for all", 0)
    bandit_feedback: FEEDBACKS = flag(
        "level",
        "a score's level, its gain in the round, or each reward's agreement with the metrics",
    )
    bandit_metrics: Optional[str] = flag(
        None, "the goals that judge a bandit and its checkpoints; by default the rewards"
    )
    keep: Optional[str] = flag(
        None, "rewards that must not end under a floor, each with any :floor=start-1.5 or a number"
    )

    # How tokens get credit
    advantage: ADVANTAGES = flag("greedy", "the baseline that a sample is compared with")
    samples: Optional[int] = flag(
        None, "samples for each input; by default 1, 4 or 8, as --advantage needs", 1
    )
    sample_temperature: float = flag(
        1.0, "sampling and re-scoring both use the model's scores over this", 0.05, 10
    )
    rollouts: int = flag(4, "K, the completions that estimate a prefix's value", 1)
    rollout_stride: int = flag(1, "tokens between two prefixes that get rollouts", 1)
    rollout_max_tokens: int = flag(
        100_000, "memory budget: outputs decoded at once, times the length limit", 1
    )
    sample_max_len_a: float = flag(
        1.5, "outputs stop at ax + b tokens, x being the longer of source and reference", 0
    )
    sample_max_len_b: int = flag(10, "see --sample-max-len-a", 1)
    sampler: DECODERS = flag("auto", "generic turns the tuned decoders off")

    # What holds the model near the data
    mle_weight: float = flag(0.0, "share of cross-entropy in the loss", 0, 1)
    prior: PRIORS = flag("none", "the embedding prior; fixed is PDC, and adaptive APDC")
    apdc_alpha: float = flag(5.0, "how strongly the advantage sets the prior's weight", 0)
    apdc_beta: Optional[float] = flag(
        None, "weight of the prior's KL term; by default it follows the advantages' size", 0
    )
    prior_embeddings: Optional[str] = flag(
        None, "a word vector file or Hugging Face model; by default the starting model's own"
    )
    prior_temperature: Optional[float] = flag(
        None, "temperature of the prior; by default set from --prior-reference-share", 1e-6
    )
    prior_reference_share: float = flag(
        REFERENCE_SHARE, "median share of the prior that the reference token keeps", *SHARE_RANGE
    )
    prior_context: CONTEXTS = flag("reference", "the prefixes on which the KL term is taken")
    transport_weight: float = flag(0.0, "weight of the optimal-transport distance (OTRL)", 0)
    kl_weight: float = flag(0.0, "weight of the KL divergence from the starting model", 0)
    mixer_step: int = flag(
        0, "tokens that MIXER's reference prefix gives up at each stage; 0 for no prefix", 0
    )
    mixer_interval: int = flag(50, "updates in a stage of MIXER", 1)
    mixer_length: Optional[int] = flag(
        None, "the length that the prefix shrinks from; by default each reference's own", 1
    )

    # How candidates for checkpoint_best.pt are judged
    average_weights: AVERAGES = flag(
        "none", "recent makes a running mean of the weights a candidate too"
    )
    best_valid_size: int = flag(1000, "validation inputs that judge a candidate; 0 for all", 0)
    beam: int = flag(Beam.beam, "beams in decoding a candidate, as in fairseq-generate", 1)
    lenpen: float = flag(Beam.lenpen, "see --beam: the length penalty", -100, 100)
    unkpen: float = flag(
        Beam.unkpen, "see --beam: the penalty for `<unk>`; 0 means 100 under a vocabulary of words"
    )
    min_len: int = flag(Beam.min_len, "see --beam: the fewest tokens of an output", 0)
    max_len_a: float = flag(Beam.max_len_a, "see --beam: outputs stop at ax + b tokens", 0)
    max_len_b: int = flag(Beam.max_len_b, "see --max-len-a", 1)
    no_repeat_ngram_size: int = flag(
        Beam.no_repeat_ngram_size, "see --beam: no n-gram of this size comes twice", 0
    )


def needs_embeddings(cfg: TrainingConfig) -> bool:
    return cfg.prior != "none" or cfg.transport_weight > 0


def check(cfg: TrainingConfig) -> None:
    """Refuses values out of range, and flags that would be silently ignored."""
    check_ranges(TrainingConfig, cfg)
    estimator = ESTIMATORS[str(cfg.advantage)]
    if (cfg.samples or estimator.usual_samples) < (fewest := estimator.fewest_samples):
        raise DorbError(f"--advantage {cfg.advantage} needs --samples {fewest} or more")
    if cfg.prior_temperature and cfg.prior_reference_share != TrainingConfig.prior_reference_share:
        raise DorbError("--prior-reference-share sets --prior-temperature: give only one of them")
    replaces_exp3 = cfg.bandit_feedback == "agreement" and cfg.reward_schedule in ("sm", "hm")
    has_prior = cfg.prior != "none"
    for name, is_used, condition in (
        ("bandit_gamma", not replaces_exp3, "--bandit-feedback level or gain"),
        ("reward_weights", cfg.reward_schedule == "weighted", "--reward-schedule weighted"),
        *(
            (own, own in estimator.flags, f"--advantage {advantage}")
            for advantage, other in ESTIMATORS.items()
            for own in other.flags
        ),
        ("prior_embeddings", needs_embeddings(cfg), "a --prior or --transport-weight"),
        ("apdc_alpha", cfg.prior == "adaptive", "--prior adaptive"),
        ("apdc_beta", has_prior or cfg.apdc_beta == _STORED_BETA, "--prior fixed or adaptive"),
        *((name, has_prior, "--prior fixed or adaptive") for name in _PRIOR_FLAGS),
        ("mixer_interval", cfg.mixer_step > 0, "--mixer-step"),
        ("mixer_length", cfg.mixer_step > 0, "--mixer-step"),
    ):
        if not is_used and getattr(cfg, name) != getattr(TrainingConfig, name):
            raise DorbError(f"{flag_name(name)} has no effect without {condition}")
