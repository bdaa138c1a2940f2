# `__init__.py` loads these names on first use. Type checkers and documentation tools read them here.

from . import algorithms as algorithms
from . import augmentations as augmentations
from . import backbones as backbones
from . import buffers as buffers
from . import distillation as distillation
from . import envs as envs
from . import evaluation as evaluation
from . import export as export
from . import extractors as extractors
from . import layers as layers
from . import methods as methods
from . import optimizers as optimizers
from . import policies as policies
from . import robust as robust
from .adapters.specs import describe_observation as describe_observation
from .algorithms import DrQ as DrQ
from .algorithms import DrQv2 as DrQv2
from .algorithms import NetRandPPO as NetRandPPO
from .algorithms import NetRandSAC as NetRandSAC
from .buffers import FrameStackReplayBuffer as FrameStackReplayBuffer
from .distillation import RobustTrainingCallback as RobustTrainingCallback
from .distillation import preview_augmentation as preview_augmentation
from .distillation import preview_repair as preview_repair
from .distillation import robustify as robustify
from .evaluation import GeneralizationEvalCallback as GeneralizationEvalCallback
from .evaluation import compare as compare
from .evaluation import evaluate_generalization as evaluate_generalization
from .export import export_agent as export_agent
from .extractors import CNSNExtractor as CNSNExtractor
from .extractors import FrontEndExtractor as FrontEndExtractor
from .extractors import RandomNetworkExtractor as RandomNetworkExtractor
from .extractors import VisGenExtractor as VisGenExtractor
from .methods import AccelerationCallback as AccelerationCallback
from .methods import CNSNStrengthCallback as CNSNStrengthCallback
from .methods import ConsistencyCallback as ConsistencyCallback
from .methods import CrossNormWarmupCallback as CrossNormWarmupCallback
from .methods import EpisodeAugmentationCallback as EpisodeAugmentationCallback
from .methods import ForwardPass as ForwardPass
from .methods import MonteCarloPredictor as MonteCarloPredictor
from .methods import NetworkRandomizationCallback as NetworkRandomizationCallback
from .methods import PairedLossCallback as PairedLossCallback
from .methods import RolloutRegularizationCallback as RolloutRegularizationCallback
from .optimizers import SoapAdam as SoapAdam
from .robust.seen_sample import drop_seen_frames as drop_seen_frames

__version__: str
