# What each method changes. `make configs` writes zoo_configs/<algorithm>_<method>.yml for each of its algorithms.
#
# A method has:
#   title, algorithms
#   combines:  other methods, whose changes come first
#   extractor: arguments of VisGenExtractor, or of the policy
#   settings:  rl-zoo's hyperparameters
#   callbacks: the arguments of each callback
#   where:     further changes for an algorithm, a protocol or a tag of protocols.yml, applied in this order

baseline:
  title: no method
  algorithms: [ppo, ppo_lstm, trpo, dqn, sac, drq, drqv2, reduced/ppo, reduced/drqv2, soap/drqv2]

robust:
  title: a second pass on changed images
  algorithms: [ppo, dqn, sac, drqv2, reduced/ppo, reduced/drqv2, soap/drqv2]
  callbacks: {RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}

# CrossNorm and SelfNorm, and their ablations

cnsn:
  title: CrossNorm and SelfNorm
  algorithms: [ppo, sac, drq, drqv2, reduced/ppo, reduced/drqv2, soap/drqv2]
  extractor: {cnsn: true}
  where:
    default: &growing_cnsn {callbacks: {CNSNStrengthCallback: {}}}
    collect: *growing_cnsn
    paper: &published {extractor: {published: true}}
    # The entries below are those of the tables in docs/results.md.
    small_coinrun: *published
    starpilot: *published
    small_dmc: &short_cnsn  # The published settings do not learn in so few steps.
      extractor: {cnsn: {p: 0.25, batch_norm: false, warmup: 0}}
    swingup: *short_cnsn
    catch:
      extractor: {cnsn: {p: 0.1, batch_norm: false, warmup: 0}}
      callbacks: {CrossNormWarmupCallback: {}}
cnsn_before:
  title: CNSN before each convolution
  algorithms: [drq]
  combines: [cnsn]
  extractor: {cnsn: {placement: before}}
cnsn_nocrop:
  title: CNSN without cropping
  algorithms: [drq, drqv2]
  combines: [cnsn]
  extractor: {cnsn: {crop: false}}
crossnorm:
  title: CrossNorm alone
  algorithms: [drq, drqv2]
  combines: [cnsn]
  extractor: {cnsn: {self_norm: false}}
selfnorm:
  title: SelfNorm alone
  algorithms: [drq, drqv2]
  combines: [cnsn]
  extractor: {cnsn: {cross_norm: false}}

# Network Randomization, and its ablations

netrand:
  title: Network Randomization
  algorithms: [ppo, ppo_lstm, trpo, sac, drq, drqv2, reduced/ppo]
  extractor: {randomization: true}
  callbacks: {NetworkRandomizationCallback: {}}
  where:
    trpo: &no_fm {callbacks: {NetworkRandomizationCallback: {fm_coef: 0.0}}}  # TRPO cannot take the loss.
    published:
      <<: *published
      callbacks: {NetworkRandomizationCallback: {fm_coef: 0.002, clean_prob: 0.1}}
    coinrun:
      extractor: {randomization: {mask: &velocity_boxes [0, 0, 13, 26]}}
    states: &dynamics
      <<: *published
      callbacks: {NetworkRandomizationCallback: {fm_coef: 0.0, clean_prob: 0.0}}
    small_cartpole: *dynamics
    # The entries below are those of the tables in docs/results.md.
    catch:
      extractor: {randomization: {residual: true}}
      callbacks: {NetworkRandomizationCallback: {warmup: auto}}
    small_coinrun:
      extractor: {randomization: {residual: false, mask: *velocity_boxes}}
      callbacks: {NetworkRandomizationCallback: {warmup: [0.1, 0.2]}}
    small_maze:
      extractor: {randomization: {residual: false}}
      callbacks: {NetworkRandomizationCallback: {warmup: [0.3, 0.5]}}
netrand_nofm:
  <<: *no_fm
  title: the random layer, without feature matching
  algorithms: [ppo, reduced/ppo]
  combines: [netrand]
netrand_mid:
  title: the random layer after the second stage, without feature matching (Appendix D)
  algorithms: [ppo]
  combines: [netrand_nofm]
  extractor: {randomization: {residual: false, position: 2}}
  where: &images_only
    states: &refused {extractor: {image_keys: [observation]}}  # It is then refused, where it would silently do nothing.
    small_cartpole: *refused
netrand_residual:
  title: a residual random layer after the first stage, without feature matching (Appendix D)
  algorithms: [ppo]
  combines: [netrand_nofm]
  extractor: {randomization: {position: 1, residual: true}}
  where:
    <<: *images_only
    published: {extractor: {randomization: {residual: true, position: 1}}}
netrand_cnsn:
  title: Network Randomization and CNSN
  algorithms: [ppo]
  combines: [cnsn, netrand]

# Regularisers and backbones

batchnorm:
  title: BatchNorm
  algorithms: [ppo, ppo_lstm, drq]
  extractor: {batch_norm: true}
  where: &in_rollouts_too
    published: {callbacks: {RolloutRegularizationCallback: {}}}
dropout:
  title: dropout
  algorithms: [ppo, ppo_lstm]
  extractor: {dropout: 0.1}
  where: *in_rollouts_too
l2:
  title: L2 regularisation
  algorithms: [ppo, ppo_lstm]
  extractor: {optimizer_kwargs: {weight_decay: 0.0001, eps: 0.00001}}
specnorm:
  title: spectral norm
  algorithms: [drq]
  extractor: {spectral_norm: true}
pooled:
  title: pooled IMPALA in place of the backbone
  algorithms: [ppo, reduced/ppo]
  extractor: {backbone: impala_pooled}
  where: *images_only
pieg:
  title: PIE-G's frozen ResNet-50
  algorithms: [drqv2]
  combines: [svea]
  extractor: {backbone: resnet50}
pieg_cnsn:
  title: PIE-G on a ResNet-50 that was pretrained with CNSN. Put that checkpoint (Tang et al. 2021) where `pretrained` says
  algorithms: [drqv2]
  combines: [pieg]
  extractor: {pretrained: resnet50_cnsn.pth}

# Augmentation

cutout:
  title: cutout
  algorithms: [ppo, ppo_lstm]
  callbacks: {EpisodeAugmentationCallback: {augmentation: cutout}}
greyout:
  title: greyout, in training and after
  algorithms: [ppo, ppo_lstm]
  extractor: {augmentation: greyout}
inversion:
  title: inversion
  algorithms: [ppo, ppo_lstm]
  callbacks: {EpisodeAugmentationCallback: {augmentation: inversion}}
jitter:
  title: colour jitter
  algorithms: [ppo, ppo_lstm, reduced/ppo]
  callbacks: {EpisodeAugmentationCallback: {augmentation: color_jitter}}
drac:
  title: DrAC's consistency loss
  algorithms: [ppo]
  callbacks: {ConsistencyCallback: {augmentation: convolution, coef: 0.1}}
rad:
  title: RAD's crop in place of the shift
  algorithms: [drq]
  settings: {augmentation: {crop: {size: 84}}}
  where:
    dmc_gb: {settings: {env_kwargs: {image_size: 100}}}
    # Cropped to DrQ's size, as on DMC. Of 44 pixels its network leaves a map of one, and does not learn.
    collect: {settings: {augmentation: {crop: {size: 48}}, env_kwargs: {image_size: 52}}}
rad_cnsn:
  title: RAD's crop and CNSN
  algorithms: [drq]
  combines: [rad, cnsn]
soda:
  title: SODA
  algorithms: [drq]
  combines: [rad]
  settings: {soda: true}
  where:
    dmc_gb: {settings: {soda: {own_projection: true}}}
soda_cnsn:
  title: SODA and CNSN
  algorithms: [drq]
  combines: [soda, cnsn]
svea:
  title: SVEA (overlay)
  algorithms: [drq, drqv2]
  settings: {strong_augmentation: overlay}
  where: &unshifted_target
    dmc_gb: {settings: {augment_next: false}}
svea_cnsn:
  title: SVEA (overlay) and CNSN
  algorithms: [drq, drqv2]
  combines: [svea, cnsn]
svea_conv:
  title: SVEA (random convolution)
  algorithms: [drq, drqv2]
  settings: {strong_augmentation: convolution}
  where: *unshifted_target
shifted_overlay:
  title: SVEA and a moving overlay
  algorithms: [drqv2]
  settings: {strong_augmentation: shifted_overlay}
sada:
  title: SADA's loss and an overlay
  algorithms: [drqv2]
  combines: [svea]
  settings: {augment_actor: true}
sada_all:
  title: SADA and its published mix of colour and camera changes
  algorithms: [drqv2]
  combines: [sada]
  settings:
    strong_augmentation:
      one_of:
        - convolution
        - overlay
        - [convolution, overlay]
        - camera: {rotation: 180, shift: 0, zoom: 0, perspective: 0}
        - shift: {pad: 16}
        - [camera: {rotation: 180, shift: 0, zoom: 0, perspective: 0}, shift: {pad: 16}]
