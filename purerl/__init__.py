"""Reinforcement learning in pure JAX."""

from purerl.algorithms.a2c import A2CConfig
from purerl.algorithms.config import Config
from purerl.algorithms.dqn import DQNConfig
from purerl.algorithms.interface import Algorithm, Hooks
from purerl.algorithms.ippo import IPPOConfig
from purerl.algorithms.mappo import MAPPOConfig
from purerl.algorithms.ppo import PPOConfig
from purerl.algorithms.qrdqn import QRDQNConfig
from purerl.evaluation import evaluate
from purerl.policies.base import Policy
from purerl.training import TrainResult, make_algorithm, make_train
