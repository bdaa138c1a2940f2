import copy

import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from torch import nn

from sb3_visgen import DrQ, DrQv2, SoapAdam
from sb3_visgen.optimizers.soap import Soap
from tests.support.fake_cuda import fake_cuda_graphs
from tests.support.models import SideEnv, pixel_model, same_weights

SOAP = {"optimizer_class": SoapAdam}


def network():
    th.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 1))


def backward(net, seed):
    net.zero_grad()
    loss = net(th.randn(8, 3, 4, 4, generator=th.Generator().manual_seed(seed))).square().mean()
    loss.backward()
    return loss


@pytest.mark.parametrize("with_closure", [False, True])
def test_filters_take_soaps_steps_and_the_rest_adams_at_the_rate_of_their_group(with_closure):
    ours, wanted = network(), network()
    optimizer = SoapAdam(ours[3].parameters(), lr=0.01)
    optimizer.add_param_group({"params": ours[0].parameters()})
    soap = Soap([wanted[0].weight])
    adam = th.optim.Adam([{"params": wanted[3].parameters()}, {"params": [wanted[0].bias]}], lr=0.01)
    for step in range(1, 30):
        optimizer.param_groups[1]["lr"] = adam.param_groups[1]["lr"] = 0.001 / step
        loss = backward(wanted, step)
        soap.step(0.001 / step)
        adam.step()
        if with_closure:
            assert optimizer.step(lambda step=step: backward(ours, step)) == loss
        else:
            backward(ours, step)
            optimizer.step()
    assert same_weights(ours, wanted) and not th.equal(ours[0].weight, network()[0].weight)


def test_a_copy_trains_its_own_filters_with_soap():
    net = network()
    optimizer = SoapAdam(net.parameters())
    backward(net, 0)
    optimizer.step()
    before, (other, other_optimizer) = copy.deepcopy(net), copy.deepcopy((net, optimizer))
    backward(other, 1)
    other_optimizer.step()
    assert same_weights(net, before) and not th.equal(other[0].weight, before[0].weight)
    assert other[0].weight not in other_optimizer.state and other[0].bias in other_optimizer.state


@pytest.mark.parametrize("algo", [DrQ, DrQv2])
def test_a_saved_agent_goes_on_learning(algo, tmp_path):
    model = pixel_model(algo, policy_kwargs=SOAP).learn(24)
    model.save(tmp_path / "agent")
    loaded = algo.load(tmp_path / "agent", model.env)
    assert isinstance(loaded.policy.critic_optimizer, SoapAdam) and same_weights(loaded.policy, model.policy)
    before, after = (next(agent.policy.features_extractor.parameters()) for agent in (model, loaded.learn(24)))
    assert after.ndim == 4 and after.isfinite().all() and not th.equal(before, after)


def test_a_cuda_graph_refuses_it(monkeypatch):
    fake_cuda_graphs(monkeypatch)
    model = pixel_model(DrQv2, policy_kwargs=SOAP)
    model.cuda_graph = True
    with pytest.raises(ValueError, match="cannot record `SoapAdam`"):
        model.learn(24)


def test_stock_ppo_learns_with_it():
    model = PPO("CnnPolicy", make_vec_env(SideEnv, 8, seed=0), n_steps=16, n_epochs=3, policy_kwargs=SOAP, seed=0).learn(1024)
    assert evaluate_policy(model, make_vec_env(SideEnv, seed=1), 50)[0] == 1
