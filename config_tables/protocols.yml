# How each algorithm trains on each benchmark with no method. `make configs` combines this table with methods.yml.
#
# An algorithm has a title and its protocols. With `policy`, the extractor's arguments go into that class's name.
# A protocol has:
#   envs:      the ids that it covers
#   note:      a comment for the generated file
#   extends:   another protocol, whose tags, extractor and settings it starts from
#   tags:      names under which a method can give it other settings, beside the protocol's own name. `paper` marks a
#              benchmark on which CNSN is the published method, and `published` one with Network Randomization's protocol.
#   extractor: arguments of VisGenExtractor, or of the policy
#   settings:  rl-zoo's hyperparameters

ppo:
  title: PPO
  policy: VisGenPolicy
  protocols:
    default: &ppo_default
      envs: [default]
      note: "Your own env: a starting point, not tuned"
      settings: {n_timesteps: 1_000_000, n_envs: 16, n_steps: 128, batch_size: 256, n_epochs: 3, learning_rate: 0.00025, ent_coef: 0.01}
    collect:
      envs: [VisGen/Collect-v0, VisGen/CollectContinuous-v0]
      extends: default
      settings: {n_timesteps: 120_000, n_envs: 32, n_steps: 16, batch_size: 128, learning_rate: 0.0005, gamma: 0.8, ent_coef: 0.04}
    catch:
      envs: [VisGen/Catch-v0]
      extends: collect
      settings: {n_timesteps: 200_000, gamma: 0.95, ent_coef: 0.01}
    maze:
      envs: [VisGen/Maze-v0]
      note: Appendix C of the Network Randomization paper. The budget is ours.
      tags: [paper, published]
      extractor: {backbone: impala}
      settings:
        n_timesteps: 20_000_000
        n_envs: 32
        n_steps: 256
        batch_size: 1024
        n_epochs: 3
        learning_rate: 0.0005
        gamma: 0.999
        gae_lambda: 0.95
        clip_range: 0.2
        ent_coef: 0.01
        vf_coef: 0.25
        max_grad_norm: 0.5
        normalize: false
    coinrun:
      envs: [VisGen/CoinRun-Small-v0, VisGen/CoinRun-Large-v0]
      note: The same, with the paper's budget and the authors' clipped value. They also anneal the rate (see docs/differences.md).
      extends: maze
      settings: {n_timesteps: 100_000_000, clip_range_vf: 0.2, vec_env_wrapper: sb3_visgen.envs.native_pool}
    procgen:
      envs: ["VisGen/Procgen-*"]
      note: Procgen's easy protocol
      extends: maze
      settings:
        n_timesteps: 25_000_000
        n_envs: 64
        batch_size: 2048
        normalize: {norm_obs: false, norm_reward: true}
        vec_env_wrapper: sb3_visgen.envs.native_pool
    cartpole: &cartpole
      envs: [VisGen/CartPole-Dynamics-v0]
      note: "Appendix J: two tanh networks of 64x64 on states, where methods for images are refused. The other settings are ours."
      tags: [states]
      extractor: {share_features_extractor: false}
      settings: &cartpole_settings {n_timesteps: 300_000, n_envs: 8, n_steps: 128, batch_size: 256, n_epochs: 10, learning_rate: 0.0003}

ppo_lstm:
  title: RecurrentPPO
  policy: VisGenLstmPolicy
  protocols:
    default: *ppo_default
    lift:
      envs: [VisGen/Lift-v0]
      note: Appendix I names a CNN and an LSTM. The settings are ours.
      tags: [published]
      settings:
        n_timesteps: 20_000_000
        n_envs: 16
        n_steps: 250
        batch_size: 500
        n_epochs: 5
        learning_rate: 0.0001
        gamma: 0.995
        gae_lambda: 0.97
        normalize: {norm_obs: true, norm_reward: true, norm_obs_keys: [proprioception]}

trpo:
  title: TRPO
  policy: VisGenPolicy
  protocols:
    default:
      envs: [default]
      note: "Your own env: a starting point, not tuned"
      extractor: {share_features_extractor: false}
      settings:
        n_timesteps: 1_000_000
        n_envs: 4
        n_steps: 1024
        batch_size: 128
        gamma: 0.99
        gae_lambda: 0.95
        target_kl: 0.01
        cg_damping: 0.1
        n_critic_updates: 20
        learning_rate: 0.001
    hopper:
      envs: [VisGen/Hopper-Dynamics-v0]
      note: "Appendix J: a 32x32 ReLU policy and a linear value function. The other settings are ours."
      extends: default
      tags: [states]
      extractor: {mlp_arch: []}
      settings:
        n_timesteps: 3_000_000
        policy_kwargs: "dict(net_arch=dict(pi=[32, 32], vf=[]), activation_fn=nn.ReLU)"

dqn:
  title: DQN
  protocols:
    default:
      envs: [default]
      note: "Your own env: a starting point, not tuned"
      settings:
        policy: CnnPolicy
        n_timesteps: 1_000_000
        buffer_size: 100_000
        learning_starts: 10_000
        batch_size: 32
        learning_rate: 0.0001
        gamma: 0.99
        train_freq: 4
        target_update_interval: 1000
        exploration_fraction: 0.1
        exploration_final_eps: 0.05
    procgen:
      envs: ["VisGen/Procgen-*", VisGen/CoinRun-Small-v0, VisGen/CoinRun-Large-v0, VisGen/Maze-v0]
      note: The same for longer, not tuned
      extends: default
      settings: {n_timesteps: 10_000_000}
    collect:
      envs: [VisGen/Collect-v0, VisGen/Catch-v0]
      note: Small settings, for a CPU
      extends: default
      settings:
        n_timesteps: 60_000
        n_envs: 16
        buffer_size: 50_000
        learning_starts: 2000
        batch_size: 64
        learning_rate: 0.0005
        gamma: 0.8
        n_steps: 3
        train_freq: 1
        exploration_fraction: 0.3

sac:
  title: SAC
  policy: VisGenSACPolicy
  protocols:
    default:
      envs: [default]
      note: "Your own env: a starting point, not tuned"
      settings:
        n_timesteps: 500_000
        buffer_size: 100_000
        learning_starts: 1000
        batch_size: 128
        learning_rate: 0.0003
        gamma: 0.99
        tau: 0.01
        ent_coef: auto_0.1
        replay_buffer_class: get_class_by_name('sb3_visgen.FrameStackReplayBuffer')
    dmc:
      envs: &dmc_easy [VisGen/DMC-walker-walk-v0, VisGen/DMC-walker-stand-v0, VisGen/DMC-cartpole-swingup-v0, VisGen/DMC-ball_in_cup-catch-v0]
      note: DMC-GB's budgets, on SB3's own SAC and NatureCNN
      extends: default
      tags: [paper]
      settings: {buffer_size: 500_000}
    medium: &dmc_medium
      envs: [VisGen/DMC-cheetah-run-v0, VisGen/DMC-walker-run-v0]
      extends: dmc
      settings: {n_timesteps: 375_000}
    collect:
      envs: [VisGen/CollectContinuous-v0]
      note: Small settings, for a CPU
      extends: default
      extractor: {features_dim: 128}
      settings: {n_timesteps: 20_000, buffer_size: 20_000, batch_size: 32, gamma: 0.9, tau: 0.05, ent_coef: 0.02, n_envs: 4}

drq:
  title: DrQ
  protocols:
    default:
      envs: [default]
      note: "Your own env: the settings of DMC-GB"
      settings:
        policy: CnnPolicy
        n_timesteps: 500_000
        buffer_size: 500_000
        learning_starts: 1000
        initial_updates: 1000
        batch_size: 128
        learning_rate: 0.001
        gamma: 0.99
        tau: 0.01
        encoder_tau: 0.05
        train_freq: 1
        n_steps: 1
        augmentation: shift
    dmc:
      envs: *dmc_easy
      note: The action repeat is 8 for cartpole and 4 for the others
      extends: default
      tags: [paper, dmc_gb]
    medium: *dmc_medium
    collect:
      envs: [VisGen/CollectContinuous-v0]
      note: Small settings, for a CPU
      extends: default
      settings:
        n_timesteps: 10_000
        buffer_size: 50_000
        initial_updates: 0
        batch_size: 32
        learning_rate: 0.0005
        gamma: 0.9
        tau: 0.05
        n_steps: 3
        n_envs: 4
        initial_ent_coef: 0.02
        augmentation: {shift: {pad: 2}}
        policy_kwargs: {net_arch: [256, 256]}

drqv2:
  title: DrQ-v2
  protocols:
    default:
      envs: [default]
      note: "Your own env: the published settings"
      settings:
        policy: CnnPolicy
        n_timesteps: 250_000
        buffer_size: 1_000_000
        learning_starts: 2000
        batch_size: 256
        learning_rate: 0.0001
        gamma: 0.99
        tau: 0.01
        train_freq: 2
        n_steps: 3
        exploration_steps: 100_000
        augmentation: shift
    dmc:
      envs: [VisGen/DMC-cartpole-swingup-v0, VisGen/DMC-ball_in_cup-catch-v0]
      note: 500k frames
      extends: default
      tags: [paper]
      settings: {env_kwargs: {action_repeat: 2}}
    walker:
      envs: [VisGen/DMC-walker-walk-v0, VisGen/DMC-walker-stand-v0]
      extends: dmc
      settings: {batch_size: 512, n_steps: 1}
    cheetah_run:
      envs: [VisGen/DMC-cheetah-run-v0]
      note: 1.5M frames
      extends: dmc
      settings: &longer {n_timesteps: 750_000, exploration_steps: 500_000}
    walker_run:
      envs: [VisGen/DMC-walker-run-v0]
      extends: walker
      settings: *longer
    carla:
      envs: [VisGen/Carla-Highway-v0]
      note: Pass --eval-freq -1, unless a second server runs the evaluation
      extends: default
      tags: [paper]
      settings:
        n_timesteps: 200_000
        buffer_size: 100_000
        learning_starts: 100
        batch_size: 128
        train_freq: 1
        n_steps: 1
        augmentation: {shift: {n_views: 3}}
    collect:
      envs: [VisGen/CollectContinuous-v0]
      note: Small settings, for a CPU
      extends: default
      settings:
        n_timesteps: 12_000
        buffer_size: 50_000
        learning_starts: 1000
        batch_size: 32
        learning_rate: 0.0005
        gamma: 0.9
        tau: 0.05
        train_freq: 1
        exploration_steps: 4000
        n_envs: 4
        env_kwargs: {image_size: 32}
        exploration_final_std: 0.3
        augmentation: {shift: {pad: 1}}
        policy_kwargs: {net_arch: [256, 256]}

reduced/ppo:
  title: PPO, reduced to minutes on one core,
  policy: VisGenPolicy
  protocols:
    small_coinrun:
      envs: [VisGen/CoinRun-Small-v0]
      settings:
        n_timesteps: 240_000
        env_kwargs: {level: 202, actions: [4, 7, 8], action_repeat: 4}
        n_envs: 32
        n_steps: 32
        batch_size: 64
        n_epochs: 3
        learning_rate: 0.0003
        gamma: 0.97
        ent_coef: 0.02
        vf_coef: 0.1
        vec_env_wrapper: sb3_visgen.envs.native_pool
        callback: &bfloat16 [sb3_visgen.AccelerationCallback: {bfloat16: true}]
    starpilot:
      envs: [VisGen/Procgen-starpilot-v0]
      note: A hundredth of Procgen's easy protocol, with one epoch of small batches
      extractor: {backbone: impala}
      settings:
        n_timesteps: 250_000
        n_envs: 32
        n_steps: 64
        batch_size: 128
        n_epochs: 1
        learning_rate: 0.0005
        gamma: 0.99
        ent_coef: 0.01
        vf_coef: 0.25
        normalize: {norm_obs: false, norm_reward: true}
        vec_env_wrapper: sb3_visgen.envs.native_pool
    small_maze:
      envs: [VisGen/Maze-v0]
      note: A smaller map, small frames and short episodes
      settings:
        n_timesteps: 400_000
        env_kwargs: {size: 9, image_size: 36, max_episode_steps: 300}
        n_envs: 8
        n_steps: 128
        batch_size: 128
        n_epochs: 2
        learning_rate: 0.0005
        gamma: 0.95
        ent_coef: 0.01
        normalize: {norm_obs: false, norm_reward: true}
    small_cartpole:
      <<: *cartpole
      tags: []
      settings: {<<: *cartpole_settings, n_timesteps: 100_000}

reduced/drqv2:
  title: DrQ-v2, reduced to minutes on one core,
  protocols:
    small_dmc:
      envs: [VisGen/DMC-cartpole-swingup-v0]
      settings:
        policy: CnnPolicy
        n_timesteps: 24_000
        env_kwargs: {image_size: 40, action_repeat: 12, fast_render: true}
        normalize: {norm_obs: false, norm_reward: true}
        buffer_size: 24_000
        learning_starts: 2000
        batch_size: 32
        learning_rate: 0.0002
        gamma: 0.95
        tau: 0.05
        train_freq: 2
        n_steps: 3
        exploration_steps: 8000
        exploration_final_std: 0.4
        augmentation: {shift: {pad: 1}}
        policy_kwargs: {net_arch: [256, 256]}
        callback: *bfloat16

soap/drqv2:
  title: DrQ-v2 under the SOAP optimizer, reduced to minutes on one core,
  protocols:
    swingup:
      envs: [VisGen/DMC-cartpole-swingup-v0]
      settings:
        policy: CnnPolicy
        n_timesteps: 28_000
        env_kwargs: {image_size: 40, fast_render: true}
        normalize: {norm_obs: false, norm_reward: true}
        buffer_size: 28_000
        learning_starts: 1000
        batch_size: 32
        learning_rate: 0.0002
        gamma: 0.96
        tau: 0.03
        train_freq: 1
        n_steps: 3
        exploration_steps: 5000
        exploration_final_std: 0.3
        augmentation: {shift: {pad: 1}}
        policy_kwargs: {net_arch: [256, 256], optimizer_class: sb3_visgen.SoapAdam}
