import torch

from tests import toy


def test_a_resumed_run_remembers_the_validations_that_brought_no_gain(copy_data, tmp_path):
    # An epoch is one update. It lowers the loss, which then counts as getting worse.
    flags = f"{toy.LSTM} --batch-size 88 --maximize-best-checkpoint-metric --patience 2"
    flags += " --lr-scheduler reduce_lr_on_plateau --lr-shrink 0.5"
    toy.train(copy_data, tmp_path, f"{flags} --max-epoch 2")
    for _ in range(2):  # the second finds it finished
        state = torch.load(toy.train(copy_data, tmp_path, f"{flags} --max-epoch 9"))
        # Epoch 1 is the best, 2 halves the rate, and 3 is the second without a gain.
        assert state["optimizer_history"][-1]["num_updates"] == 3
        assert state["last_optimizer_state"]["param_groups"][0]["lr"] == 5e-4
