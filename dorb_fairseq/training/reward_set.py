"""The rewards that a run trains on, the metrics that its bandit is judged by, and its floors."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from dorb_fairseq.decoding.codec import TextCodec
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Reward, load_reward, load_rewards
from dorb_fairseq.rewards.function import OwnReward
from dorb_fairseq.rewards.spec import split_list
from dorb_fairseq.schedules.curriculum import Curriculum
from dorb_fairseq.training.config import TrainingConfig
from dorb_fairseq.training.floors import read_floors


class RewardSet:
    def __init__(self, cfg: TrainingConfig, codec: TextCodec, train_split: str) -> None:
        self._lang = codec.lang
        self.by_name = {reward.name: reward for reward in load_rewards(cfg.rewards, codec.lang)}
        self.arms = self.metrics = tuple(self.by_name)
        self._names = dict(zip(split_list(cfg.rewards), self.arms, strict=True))  # by spec
        if cfg.bandit_metrics is not None:
            specs = dict.fromkeys(split_list(cfg.bandit_metrics))
            self.metrics = tuple(self._find(spec, "--bandit-metrics").name for spec in specs)
            if not self.metrics:
                raise DorbError("--bandit-metrics names no metric")
        self.floors = read_floors(cfg.keep, lambda spec: self._find(spec, "--keep"))
        if "mean" in self.by_name:
            raise DorbError("reward_mean is taken; rename the reward with :name=OTHER")
        for reward in self.by_name.values():
            for lang in codec.target_langs:  # so that one it cannot score stops the run now
                reward.in_language(lang)
            if reward.needs_references and not codec.has_references:
                raise DorbError(
                    f"reward {reward.name} needs references, and the data has none: choose "
                    "--rewards that read only the source, such as faithfulness or your own"
                )
            if reward.needs_training_references:
                reward.fit(codec.references(train_split))

    def mean(self, scores: Mapping[str, float], names: Sequence[str]) -> float:
        """The mean of some rewards' corpus `scores`, in percent unless all are a user's own."""
        are_own = all(isinstance(self.by_name[name], OwnReward) for name in names)
        return fmean(scores[name] for name in names) * (1 if are_own else 100)

    def gameable(self, curriculum: Curriculum) -> list[str]:
        """The rewards that could lead a model away from its references."""
        if any(floor.reward.is_overlap for floor in self.floors):
            return []
        leading = [arm for arm, weight in curriculum.arm_weights.items() if weight]
        # Under agreement an arm counts only as far as it serves the goals, if another arm does.
        if curriculum.is_mixing and any(self.by_name[arm].is_overlap for arm in leading):
            leading = list(curriculum.goals)
        return [name for name in leading if not self.by_name[name].is_overlap]

    def _find(self, spec: str, flag: str) -> Reward:
        """A reward that is loaded already, by its spec or its name, or else a new one."""
        if (name := self._names.get(spec, spec)) in self.by_name:
            return self.by_name[name]
        reward = load_reward(spec, self._lang)
        if reward.name in self.by_name and spec.lower() != reward.name:
            raise DorbError(f"{flag} {spec} has the name of another reward; add :name=OTHER")
        self._names[spec] = reward.name
        return self.by_name.setdefault(reward.name, reward)
