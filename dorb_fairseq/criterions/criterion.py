"""Joins fairseq's criterion interface to `training/`."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.tasks.multilingual_translation import MultilingualTranslationTask
from omegaconf import OmegaConf
from torch import Tensor

from dorb_fairseq.criterions import config, meters, settings
from dorb_fairseq.decoding.adapter import ModelAdapter, PretrainedModel
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.decoding.policy import Sampler, TokenBudget
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.spec import split_list
from dorb_fairseq.schedules import Settings
from dorb_fairseq.schedules.curriculum import Curriculum, load_schedule
from dorb_fairseq.tasks.codec import build_codec
from dorb_fairseq.training import processes
from dorb_fairseq.training.config import check
from dorb_fairseq.training.cross_entropy import CrossEntropy, Sums
from dorb_fairseq.training.floors import Multipliers
from dorb_fairseq.training.reward_set import RewardSet
from dorb_fairseq.training.run import Run
from dorb_fairseq.training.update import Backward, Update
from dorb_fairseq.training.validation import Validation, decode_and_score

logger = logging.getLogger(__name__)

_DASHBOARDS = ("tensorboard_logdir", "wandb_project", "aim_repo", "azureml_logging")


class PolicyGradientCriterion(FairseqCriterion):
    """Has no parameters or submodules, so rewards stay out of the optimizer and checkpoints."""

    adds_decoder_penalty = True  # so that our tasks do not add it again

    def __init__(self, cfg: config.ScstConfig, task: Any) -> None:
        super().__init__(task)
        if isinstance(task, MultilingualTranslationTask):
            raise DorbError(
                "this task has a model for each pair of languages, and RL trains one model: "
                "use --task translation_multi_simple_epoch"
            )
        bpe, tokenizer = _other_flag(cfg, "bpe"), _other_flag(cfg, "tokenizer")
        self.codec = codec = build_codec(task, bpe, tokenizer, cfg.reward_lang)
        if not codec.has_references:
            settings.do_without_references(cfg)
        check(cfg)
        self.cfg, is_tuned = cfg, cfg.sampler == "auto"
        budget = TokenBudget(cfg.rollout_max_tokens)
        self.sampler = Sampler(codec, cfg.sample_max_len_a, cfg.sample_max_len_b, is_tuned, budget)
        self.rewards = RewardSet(cfg, codec, _other_flag(cfg, "dataset.train_subset", "train"))
        seed = _other_flag(cfg, "common.seed", 1)
        schedule = load_schedule(cfg.reward_schedule, _schedule_settings(cfg, self.rewards, seed))
        self.curriculum = Curriculum(schedule)
        self.multipliers = Multipliers(self.rewards.floors)
        gameable = self.rewards.gameable(self.curriculum) if codec.has_references else []
        settings.choose_mle_weight(cfg, gameable)
        cross_entropy = CrossEntropy(
            self.padding_idx, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        self.update = Update(cfg, self.sampler, self.rewards.by_name, cross_entropy)
        self.run: Run | None = None  # None where the criterion is used without `fairseq-train`
        self.last_sums: Sums = {}  # of the latest training batch
        self._backward: Backward | None = None  # the trainer's, during an update
        self._has_dashboard = any(_other_flag(cfg, f"common.{name}") for name in _DASHBOARDS)

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        settings.note_given_flags(parser)

    def forward(self, model: Any, sample: Batch, reduce: bool = True) -> tuple[Tensor, int, Sums]:
        if sample.get("target") is None:
            raise DorbError("this criterion needs an autoregressive task with target sentences")
        if self.training and torch.is_grad_enabled():
            updates = self.run.updates if self.run else 0
            weights = self.multipliers.mix(self.curriculum.weights(updates))
            generator = self.run.next_generator() if self.run else _generator_from_torch()
            # Now, since on an error the trainer may wait for the other processes in order to save.
            with processes.stopping_all_on_error(DorbError):
                loss, sums = self.update(model, sample, weights, generator, updates, self._backward)
        else:
            references = self.update.cross_entropy(ModelAdapter(model), sample, is_trained=True)
            loss, examples = references.losses.sum(), self.codec.examples(sample)
            rewards = self.rewards.by_name.values()
            _, found = decode_and_score(model, self.sampler, rewards, sample, examples)
            sums = references.sums | meters.validation_sums(self.rewards, found)

        # From the references alone: dividing by a sampled length would bias the gradient.
        sentences, tokens = len(sample["target"]), sample["ntokens"]
        size = sentences if self.cfg.sentence_avg is True else tokens
        sums |= {"loss": loss.detach(), "ntokens": tokens, "nsentences": sentences}
        return loss, size, sums | {"sample_size": size}

    def start(self, trainer: Any, saved: dict[str, Any] | None, is_loaded: bool) -> Run:
        """Called once any checkpoint's weights are loaded, with the state of a run that resumes."""
        model = ModelAdapter(trainer.get_model()).module  # which refuses other kinds of model
        if not (is_loaded or isinstance(model, PretrainedModel)):
            logger.warning(
                "no checkpoint was loaded, and RL learns little from random weights: "
                "pass --finetune-from-model"
            )
        self.run = Run(
            self.update,
            self.curriculum,
            self.multipliers,
            self._validation(trainer),
            folder=Path(trainer.cfg.checkpoint.save_dir),
            train_split=trainer.cfg.dataset.train_subset,
            updates=trainer.get_num_updates(),
            settings=settings.for_report(trainer.cfg, self.cfg, trainer.data_parallel_world_size),
            saved=saved,
        )
        return self.run

    @contextmanager
    def attempting_update(self, optimizer: Any) -> Iterator[None]:
        def backward(loss: Tensor) -> None:
            with torch.autocast(loss.device.type, enabled=False):  # as the trainer's own is
                optimizer.backward(loss)  # which scales the loss under --fp16 and --amp

        self.update.begin_update()
        self._backward = backward
        try:
            with self.update.stopwatch("gradient"):
                yield
        finally:
            self._backward = None

    def advance_to(self, updates: int) -> None:
        """Told after each attempt. One that overflowed or ran out of memory made no update."""
        if self.run and updates != self.run.updates:
            self.run.advance_to(updates)
            if self._has_dashboard and self.run.latest_round:
                meters.log_round(*self.run.latest_round, self.run.stopwatch)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Sums]) -> None:
        meters.log_means(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True

    def _validation(self, trainer: Any) -> Validation:
        """On the first validation set."""
        task, flags, model = self.task, trainer.cfg.dataset, trainer.get_model()
        split = "valid" if flags.combine_valid_subsets else flags.valid_subset.split(",")[0]
        dataset = task.dataset(split)
        limits = utils.resolve_max_positions(task.max_positions(), model.max_positions())
        indices = task.filter_indices_by_size(
            np.arange(len(dataset)), dataset, limits, flags.skip_invalid_size_inputs_valid_test
        ).tolist()

        def prepare(batch: Batch) -> Batch:
            return trainer._prepare_sample(batch)[0]

        return Validation(model, self.sampler, self.rewards, split, dataset, indices, prepare)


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


def _schedule_settings(cfg: config.ScstConfig, rewards: RewardSet, seed: int) -> Settings:
    return Settings(
        arms=rewards.arms,
        metrics=rewards.metrics,
        costly=tuple(arm for arm in rewards.arms if rewards.by_name[arm].is_costly),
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
