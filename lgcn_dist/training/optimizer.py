"""Adam. The class in `torch.optim` imports torch's compiler, which takes longer than many a small job."""

import torch
from torch import nn
from torch.optim.adam import adam


class Adam:
    """`state` has the keys `parameter/slot`, and is all that a checkpoint needs."""

    def __init__(self, network: nn.Module, lr: float, weight_decay: float) -> None:
        self._parameters, self.lr, self._weight_decay = dict(network.named_parameters()), lr, weight_decay
        self.state = {
            f"{name}/{slot}": parameter.new_zeros(() if slot == "step" else parameter.shape)
            for name, parameter in self._parameters.items()
            for slot in ("exp_avg", "exp_avg_sq", "step")
        }

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        grads = {name: own.grad for name, own in self._parameters.items() if own.grad is not None}
        adam(
            params=[self._parameters[name] for name in grads],
            grads=list(grads.values()),
            exp_avgs=[self.state[f"{name}/exp_avg"] for name in grads],
            exp_avg_sqs=[self.state[f"{name}/exp_avg_sq"] for name in grads],
            max_exp_avg_sqs=[],
            state_steps=[self.state[f"{name}/step"] for name in grads],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
