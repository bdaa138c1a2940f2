# The sweep behind each table of the papers, as arguments of `sb3-visgen sweep`. docs/papers.md describes them.

li_table1:
  methods: [drqv2_baseline, drqv2_cnsn, drqv2_svea_conv, drqv2_svea]
  <<: &carla {envs: [VisGen/Carla-Highway-v0], seeds: &five [0, 1, 2, 3, 4], episodes: [50], no-analyses: [], jobs: [1]}
li_table2_easy:
  methods: [drq_baseline, drq_cnsn, drq_svea, drq_svea_cnsn, drq_rad, drq_soda, drqv2_pieg, drqv2_pieg_cnsn]
  envs: &easy
    - VisGen/DMC-walker-walk-v0
    - VisGen/DMC-walker-stand-v0
    - VisGen/DMC-cartpole-swingup-v0
    - VisGen/DMC-ball_in_cup-catch-v0
  <<: &dmc {seeds: *five, episodes: [30]}
li_table2_medium:
  methods: [drqv2_baseline, drqv2_cnsn, drqv2_svea, drqv2_svea_cnsn, drq_rad, drq_soda, drqv2_pieg, drqv2_pieg_cnsn]
  envs: [VisGen/DMC-cheetah-run-v0, VisGen/DMC-walker-run-v0]
  <<: *dmc
li_table3:
  methods: [ppo_baseline, ppo_cnsn]
  envs: [VisGen/Procgen-jumper-v0, VisGen/Procgen-starpilot-v0, VisGen/Procgen-caveflyer-v0]
  seeds: *five
  stochastic: []
li_table4_dmc:
  methods: [drq_baseline, drq_crossnorm, drq_selfnorm, drq_cnsn_nocrop, drq_cnsn]
  envs: *easy
  <<: *dmc
li_table4_carla:
  methods: [drqv2_baseline, drqv2_crossnorm, drqv2_selfnorm, drqv2_cnsn_nocrop, drqv2_cnsn]
  <<: *carla
li_table5:
  methods: [drq_baseline, drq_batchnorm, drq_specnorm, drq_cnsn_before, drq_cnsn]
  envs: [VisGen/DMC-walker-walk-v0, VisGen/DMC-cartpole-swingup-v0]
  <<: *dmc

lee_table2:
  methods: &lee
    [ppo_baseline, ppo_dropout, ppo_l2, ppo_batchnorm, ppo_cutout, ppo_inversion, ppo_greyout, ppo_jitter,
     ppo_netrand_nofm+mc, ppo_netrand+mc]
  envs: [VisGen/CoinRun-Small-v0]
  stochastic: []
lee_figure5:
  methods: *lee
  envs: [VisGen/CoinRun-Large-v0, VisGen/Maze-v0]
  stochastic: []
lee_figure5_lift:
  methods:
    [ppo_lstm_baseline, ppo_lstm_dropout, ppo_lstm_l2, ppo_lstm_batchnorm, ppo_lstm_cutout, ppo_lstm_inversion,
     ppo_lstm_greyout, ppo_lstm_jitter, ppo_lstm_netrand+mc]
  envs: [VisGen/Lift-v0]
lee_table3_maze:
  methods: [ppo_baseline]
  envs: [VisGen/Maze-v0]
  env-kwargs: ["split:domain_randomization"]
  stochastic: []
lee_table3_lift:
  methods: [ppo_lstm_baseline]
  envs: [VisGen/Lift-v0]
  env-kwargs: ["split:domain_randomization"]
lee_appendix_d:
  methods: [ppo_netrand_nofm+mc, ppo_netrand_mid+mc, ppo_netrand_residual+mc]
  envs: [VisGen/CoinRun-Large-v0]
  stochastic: []
lee_appendix_j_cartpole:
  methods: [ppo_baseline, ppo_netrand+mc]
  envs: [VisGen/CartPole-Dynamics-v0]
lee_appendix_j_hopper:
  methods: [trpo_baseline, trpo_netrand+mc]
  envs: [VisGen/Hopper-Dynamics-v0]

# The papers' settings, cut short for one GPU

short_cartpole: &short_dmc
  methods: [drqv2_baseline, drqv2_cnsn]
  envs: [VisGen/DMC-cartpole-swingup-v0]
  n-timesteps: [50000]
  episodes: [10]
  no-analyses: []
  train-args: ["--hyperparams \"callback:[{'sb3_visgen.AccelerationCallback':{'compile':True,'bfloat16':True}}]\""]
  eval-args: ["--no-video --splits color_hard"]
short_walker:
  <<: *short_dmc
  envs: [VisGen/DMC-walker-walk-v0]
short_coinrun:
  methods: [ppo_baseline, ppo_netrand+mc]
  envs: [VisGen/CoinRun-Small-v0]
  <<: &short_ppo {n-timesteps: [5000000], stochastic: [], no-analyses: []}
short_starpilot:
  methods: [ppo_baseline, ppo_cnsn]
  envs: [VisGen/Procgen-starpilot-v0]
  <<: *short_ppo
