"""The criteria as fairseq sees them."""

import argparse
import logging
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.models.nat import FairseqNATModel
from fairseq.tasks.multilingual_translation import MultilingualTranslationTask
from omegaconf import OmegaConf
from torch import Tensor

from dorb_fairseq.criterions import alarm, config, meters, settings
from dorb_fairseq.criterions.config import ScstConfig, check
from dorb_fairseq.criterions.references import Sums, read_references
from dorb_fairseq.criterions.reward_set import RewardSet
from dorb_fairseq.criterions.run import Run
from dorb_fairseq.criterions.update import Update
from dorb_fairseq.decoding.policy import Sampler
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.spec import split_list
from dorb_fairseq.schedules import Settings
from dorb_fairseq.schedules.curriculum import Curriculum, load_schedule
from dorb_fairseq.tasks.codec import Batch, build_codec

logger = logging.getLogger(__name__)


class PolicyGradientCriterion(FairseqCriterion):
    """Has no parameters or submodules, so rewards stay out of the optimizer and checkpoints."""

    adds_decoder_penalty = True  # so that our tasks do not add it again

    def __init__(self, cfg: ScstConfig, task: Any) -> None:
        super().__init__(task)
        if isinstance(task, MultilingualTranslationTask):
            raise DorbError(
                "this task has a model for each pair of languages, and RL trains one model: "
                "use --task translation_multi_simple_epoch"
            )
        if not getattr(task, "has_references", True):
            settings.do_without_references(cfg)
        check(cfg)
        self.cfg = cfg
        bpe, tokenizer = _other_flag(cfg, "bpe"), _other_flag(cfg, "tokenizer")
        self.codec = build_codec(task, bpe, tokenizer, cfg.reward_lang)
        self.sampler = Sampler(
            self.codec, cfg.sample_max_len_a, cfg.sample_max_len_b, cfg.sampler == "auto"
        )
        self.rewards = RewardSet(
            cfg, self.sampler, _other_flag(cfg, "dataset.train_subset", "train")
        )
        seed = _other_flag(cfg, "common.seed", 1)
        schedule = load_schedule(cfg.reward_schedule, _schedule_settings(cfg, self.rewards, seed))
        self.curriculum = Curriculum(schedule)
        self.update = Update(cfg, self.sampler)
        self.run: Run | None = None
        self.last_sums: Sums = {}  # whose form a process repeats when it has skipped its batches

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        settings.note_given_flags(parser)

    def start(self, trainer: Any, saved: dict[str, Any] | None, is_loaded: bool) -> Run:
        """Called once any checkpoint's weights are loaded, with the state of a run that resumes."""
        _check_model(trainer.get_model())
        if not is_loaded and not getattr(trainer.get_model(), "is_pretrained", False):
            logger.warning(
                "no checkpoint was loaded, and RL learns little from random weights: "
                "pass --finetune-from-model"
            )
        self.run = Run(trainer, saved)
        return self.run

    def forward(self, model: Any, sample: Batch, reduce: bool = True) -> tuple[Tensor, int, Sums]:
        if self.training and torch.is_grad_enabled():
            updates = self.run.updates if self.run else 0
            weights = self.curriculum.weights(updates)
            rewards = {self.rewards.by_name[name]: weight for name, weight in weights.items()}
            generator = self.run.next_generator() if self.run else _generator_from_torch()
            with alarm.on_error(DorbError):  # before the trainer waits for the others, to save
                loss, sums = self.update(model, sample, rewards, generator, updates)
        else:
            reading = read_references(self.cfg, model, sample, self.padding_idx)
            loss, sums = reading.losses.sum(), reading.sums | self.rewards.measure(model, sample)

        # From the references alone: dividing by a sampled length would bias the gradient.
        sentences, tokens = len(sample["target"]), sample["ntokens"]
        size = sentences if self.cfg.sentence_avg is True else tokens
        sums |= {"loss": loss.detach(), "ntokens": tokens, "nsentences": sentences}
        return loss, size, sums | {"sample_size": size}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Sums]) -> None:
        meters.log_means(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


@register_criterion("scst", dataclass=config.ScstConfig)
class ScstCriterion(PolicyGradientCriterion):
    """Self-critical sequence training: one reward, against the greedy output's."""


@register_criterion("dorb", dataclass=config.DorbConfig)
class DorbCriterion(PolicyGradientCriterion):
    """A bandit chooses among several rewards."""


@register_criterion("apdc", dataclass=config.ApdcConfig)
class ApdcCriterion(PolicyGradientCriterion):
    """Rollout advantages and the adaptive embedding prior."""


@register_criterion("mixer", dataclass=config.MixerConfig)
class MixerCriterion(PolicyGradientCriterion):
    """Cross-entropy on a shrinking reference prefix, and a learned baseline on the rest."""


@register_criterion("rl4nmt", dataclass=config.Rl4nmtConfig)
class Rl4nmtCriterion(PolicyGradientCriterion):
    """Shaped, add-one smoothed BLEU, mixed with cross-entropy."""


@register_criterion("otrl", dataclass=config.OtrlConfig)
class OtrlCriterion(PolicyGradientCriterion):
    """SCST plus the optimal-transport distance to the reference's embeddings."""


def ours(trainer: Any) -> PolicyGradientCriterion | None:
    criterion = trainer.get_criterion()
    return criterion if isinstance(criterion, PolicyGradientCriterion) else None


def _generator_from_torch() -> torch.Generator:
    """For a criterion that is used without fairseq's trainer."""
    return torch.Generator().manual_seed(int(torch.randint(2**31, ())))


def _other_flag(cfg: Any, path: str, default: Any = None) -> Any:
    """fairseq hands a criterion its own flags only, but they are a node of the whole config."""
    found = OmegaConf.select(cfg._get_root(), path) if OmegaConf.is_config(cfg) else None
    return default if found is None else found


def _check_model(model: Any) -> None:
    has_both_halves = hasattr(model, "encoder") and hasattr(model, "decoder")
    if not has_both_halves or isinstance(model, FairseqNATModel):
        raise DorbError(f"{type(model).__name__} is not an autoregressive encoder-decoder model")


def _schedule_settings(cfg: ScstConfig, rewards: RewardSet, seed: int) -> Settings:
    return Settings(
        arms=rewards.arms,
        metrics=rewards.metrics,
        gamma=cfg.bandit_gamma,
        round_length=cfg.bandit_round,
        controller_round_length=cfg.controller_round,
        history=cfg.bandit_history,
        feedback=str(cfg.bandit_feedback),
        weights=_parse_weights(cfg.reward_weights, len(rewards.arms)),
        seed=seed,
    )


def _parse_weights(text: str | None, count: int) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        weights = tuple(map(float, split_list(text)))
    except ValueError:
        weights = ()
    if len(weights) != count or not (min(weights) >= 0 and 0 < sum(weights) < torch.inf):
        raise DorbError(
            f"--reward-weights {text} must be {count} non-negative numbers, one for each reward, "
            "and not all 0"
        )
    return weights
