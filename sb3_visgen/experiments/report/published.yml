# Figures of other people, for the report to show beside ours. Each list follows its table's `splits`.

# Easy mode, from openai/train-procgen. Some papers start jumper and leaper at 3.
procgen_ranges:
  bigfish: [1, 40]
  bossfight: [0.5, 13]
  caveflyer: [3.5, 12]
  chaser: [0.5, 13]
  climber: [2, 12.6]
  coinrun: [5, 10]
  dodgeball: [1.5, 19]
  fruitbot: [-1.5, 32.4]
  heist: [3.5, 10]
  jumper: [1, 10]
  leaper: [1.5, 10]
  maze: [5, 10]
  miner: [1.5, 13]
  ninja: [3.5, 10]
  plunder: [4.5, 30]
  starpilot: [2.5, 64]

results:
  - source: Li et al. 2024, Tables 2, 4 and 5
    setup: 500k steps, 5 seeds, the official DMC-GB data
    splits: [color_hard, video_easy, video_hard]
    figures:
      VisGen/DMC-walker-walk-v0:
        drq_baseline: [520 ± 91, 682 ± 89, 104 ± 22]
        drq_cnsn: [815 ± 65, 792 ± 67, 166 ± 28]
        drq_crossnorm: [823 ± 21, 829 ± 60, 196 ± 41]
        drq_selfnorm: [188 ± 34, 207 ± 39, 89 ± 24]
        drq_cnsn_nocrop: [634 ± 124, 664 ± 121, 130 ± 35]
        drq_cnsn_before: [697 ± 211, 619 ± 239, 126 ± 35]
        drq_batchnorm: [257 ± 89, 479 ± 109, 57 ± 12]
        drq_specnorm: [525 ± 64, 739 ± 19, 145 ± 20]
        drq_svea: [null, 819 ± 71, 377 ± 93]
        drq_svea_cnsn: [null, 842 ± 58, 480 ± 46]
        drqv2_pieg: [null, 917 ± 15, 633 ± 59]
        drqv2_pieg_cnsn: [null, 923 ± 8, 669 ± 42]
        drq_rad: [null, 606 ± 63, 80 ± 10]
        drq_soda: [null, 635 ± 48, 312 ± 32]
      VisGen/DMC-walker-stand-v0:
        drq_baseline: [770 ± 71, 873 ± 83, 289 ± 49]
        drq_cnsn: [942 ± 19, 957 ± 12, 492 ± 62]
        drq_crossnorm: [951 ± 27, 945 ± 33, 461 ± 81]
        drq_selfnorm: [525 ± 66, 445 ± 113, 223 ± 22]
        drq_cnsn_nocrop: [841 ± 50, 857 ± 129, 322 ± 46]
        drq_svea: [null, 961 ± 8, 834 ± 46]
        drq_svea_cnsn: [null, 967 ± 6, 871 ± 23]
        drqv2_pieg: [null, 961 ± 7, 902 ± 38]
        drqv2_pieg_cnsn: [null, 956 ± 9, 856 ± 38]
        drq_rad: [null, 745 ± 146, 229 ± 45]
        drq_soda: [null, 903 ± 56, 736 ± 132]
      VisGen/DMC-cartpole-swingup-v0:
        drq_baseline: [586 ± 52, 485 ± 105, 138 ± 9]
        drq_cnsn: [679 ± 35, 498 ± 26, 171 ± 13]
        drq_crossnorm: [695 ± 38, 515 ± 29, 183 ± 4]
        drq_selfnorm: [187 ± 34, 135 ± 9, 111 ± 22]
        drq_cnsn_nocrop: [560 ± 134, 410 ± 89, 155 ± 20]
        drq_cnsn_before: [114 ± 52, 117 ± 30, 98 ± 18]
        drq_batchnorm: [164 ± 48, 182 ± 66, 113 ± 13]
        drq_specnorm: [512 ± 107, 375 ± 14, 130 ± 2]
        drq_svea: [null, 782 ± 27, 393 ± 45]
        drq_svea_cnsn: [null, 752 ± 26, 417 ± 31]
        drqv2_pieg: [null, 421 ± 76, 285 ± 45]
        drqv2_pieg_cnsn: [null, 353 ± 40, 309 ± 19]
        drq_rad: [null, 373 ± 72, 152 ± 29]
        drq_soda: [null, 474 ± 143, 403 ± 17]
      VisGen/DMC-ball_in_cup-catch-v0:
        drq_baseline: [365 ± 210, 318 ± 157, 92 ± 23]
        drq_cnsn: [894 ± 78, 584 ± 83, 199 ± 138]
        drq_crossnorm: [885 ± 73, 599 ± 29, 146 ± 54]
        drq_selfnorm: [174 ± 6, 161 ± 33, 75 ± 44]
        drq_cnsn_nocrop: [463 ± 89, 391 ± 116, 104 ± 35]
        drq_svea: [null, 871 ± 106, 403 ± 174]
        drq_svea_cnsn: [null, 913 ± 45, 691 ± 72]
        drqv2_pieg: [null, 854 ± 54, 741 ± 108]
        drqv2_pieg_cnsn: [null, 892 ± 43, 721 ± 7]
        drq_rad: [null, 481 ± 26, 98 ± 40]
        drq_soda: [null, 539 ± 111, 381 ± 163]

  - source: Li et al. 2024, Table 2
    setup: 1.5M steps, 5 seeds, the official DMC-GB data
    splits: [video_easy]
    figures:
      VisGen/DMC-cheetah-run-v0:
        drqv2_baseline: [42 ± 19]
        drqv2_cnsn: [274 ± 35]
        drqv2_svea: [408 ± 78]
        drqv2_svea_cnsn: [404 ± 29]
        drqv2_pieg: [327 ± 54]
        drqv2_pieg_cnsn: [347 ± 34]
        drq_rad: [203 ± 1]
        drq_soda: [317 ± 37]
      VisGen/DMC-walker-run-v0:
        drqv2_baseline: [124 ± 31]
        drqv2_cnsn: [452 ± 22]
        drqv2_svea: [611 ± 20]
        drqv2_svea_cnsn: [609 ± 18]
        drqv2_pieg: [520 ± 16]
        drqv2_pieg_cnsn: [541 ± 17]
        drq_rad: [178 ± 11]
        drq_soda: [505 ± 38]

  - source: Yarats et al. 2021
    setup: 500k frames (250k steps), 10 seeds
    splits: [train]
    figures:
      VisGen/DMC-cartpole-swingup-v0: {drqv2_baseline: [846]}
      VisGen/DMC-walker-walk-v0: {drqv2_baseline: [722]}

  - source: Li et al. 2024, Tables 1 and 4
    setup: 200k steps, 5 seeds, CARLA 0.9.6, trained in WetCloudySunset
    ours: CARLA 0.9.16 with the true weather presets
    splits: [train, unseen weathers]
    seen: [WetCloudySunset]
    figures:
      VisGen/Carla-Highway-v0:
        drqv2_baseline: [249 ± 23, 76 ± 74]
        drqv2_cnsn: [225 ± 11, 230 ± 29]
        drqv2_svea_conv: [221 ± 25, 153 ± 75]
        drqv2_svea: [173 ± 87, 109 ± 67]
        drqv2_crossnorm: [null, 183 ± 91]
        drqv2_selfnorm: [null, 71 ± 70]
        drqv2_cnsn_nocrop: [null, 185 ± 94]

  - source: Li et al. 2024, Table 3
    setup: 5 seeds; the protocol's budget is 25M steps
    splits: [train, test]
    figures:
      VisGen/Procgen-jumper-v0: {ppo_baseline: [8.5 ± 0.2, 5.2 ± 0.3], ppo_cnsn: [8.6 ± 0.2, 6.7 ± 0.2]}
      VisGen/Procgen-starpilot-v0: {ppo_baseline: [31.1 ± 2.5, 27.8 ± 3.2], ppo_cnsn: [31.0 ± 3.3, 28.5 ± 3.4]}
      VisGen/Procgen-caveflyer-v0: {ppo_baseline: [6.8 ± 0.4, 5.4 ± 0.3], ppo_cnsn: [7.3 ± 0.5, 5.8 ± 0.5]}

  - source: Lee et al. 2020, Table 2
    setup: 100M steps, 3 seeds, the original CoinRun, 26 unseen backgrounds, Monte Carlo inference for their method
    ours: another level, in Procgen, with 15 of those backgrounds
    success: true
    splits: [train, test]
    figures:
      VisGen/CoinRun-Small-v0:
        ppo_baseline: [100% ± 0.0, 34.6% ± 4.5]
        ppo_dropout: [100% ± 0.0, 25.3% ± 12.0]
        ppo_l2: [98.3% ± 2.9, 34.1% ± 5.4]
        ppo_batchnorm: [93.3% ± 11.5, 31.5% ± 13.1]
        ppo_cutout: [100% ± 0.0, 41.9% ± 5.5]
        ppo_inversion: [95.0% ± 8.6, 37.5% ± 0.8]
        ppo_greyout: [100% ± 0.0, 26.9% ± 13.1]
        ppo_jitter: [100% ± 0.0, 43.1% ± 1.4]
        ppo_netrand_nofm: [95.0% ± 7.1, 76.7% ± 1.3]
        ppo_netrand: [100% ± 0.0, 78.1% ± 3.5]

  - source: Lee et al. 2020, section 4.2
    setup: 3 seeds, the original CoinRun, 34 backgrounds, Monte Carlo inference for their method
    ours: Procgen's levels, with 23 of those backgrounds
    success: true
    splits: [test]
    figures:
      VisGen/CoinRun-Large-v0: {ppo_cutout: [39.8%], ppo_netrand: [58.7%]}

  - source: Lee et al. 2020, Table 3
    setup: DeepMind Lab and Surreal themselves, 3 seeds
    ours: a rebuilt task, whose scores are on another scale
    splits: [test]
    figures:
      VisGen/Maze-v0: {ppo_baseline: [55.4 ± 33.2], ppo_netrand: [358.2 ± 81.5]}
      VisGen/Lift-v0: {ppo_lstm_baseline: [59.2 ± 31.9], ppo_lstm_netrand: [356.8 ± 15.4]}
