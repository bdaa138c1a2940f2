# The rows of docs/claims.md. In `ours`, {FILE METHOD SPLIT} stands for the mean and range of those runs in docs/data/FILE.csv.

lee:
  - claim: A random layer removes a classifier's colour bias (Table 1)
    theirs: 40% → 84% on dogs and cats
    ours: 0% → 90% on coloured digits
    budget: 1,000 updates of a small CNN
    held: "Yes"
  - claim: It helps on new backgrounds of one CoinRun level (Table 2)
    theirs: 35% → 78%
    ours: "{coinrun ppo_baseline test} → {coinrun ppo_netrand test}"
    budget: 240k and 500k steps of an easier game, for their 100M
    held: "Yes, by less"
  - claim: It beats regularisers and augmentations there (Table 2)
    theirs: The best of them, colour jitter, has 43%
    ours: Colour jitter has {coinrun ppo_jitter test}
    budget: 240k steps
    held: "Yes, against that one, which had half the steps"
  - claim: Monte Carlo inference adds to that (Figure 3d)
    theirs: A gain up to ten kernels
    ours: "{coinrun ppo_netrand test} → {coinrun ppo_netrand + MC(10) test}"
    budget: 500k steps
    held: "No"
  - claim: Feature matching adds to that (Table 2)
    theirs: 77% → 78%
  - claim: Features of seen and unseen episodes line up (Table 2)
    theirs: Cycle-consistency of 19% → 68%
  - claim: The agent's attention stays focused under new looks (Figure 4)
    theirs: Entropy of 3.54 → 2.44
  - claim: It beats cutout on new levels and themes of CoinRun (Figure 5a)
    theirs: 40% → 59%
  - claim: It helps in a 3D maze, more than training on 16 looks does (Table 3)
    theirs: 55 → 358, against 218
    ours: "{small_maze ppo_baseline test} → {small_maze ppo_netrand test}, and 16 looks were not tried"
    budget: 400k steps on a small map
    held: "No"
  - claim: It helps a robot arm, more than training on 25 looks does (Table 3)
    theirs: 59 → 357, against 169
  - claim: It resists the FGSM attack (Table 4)
    theirs: 62% → 88% on one CoinRun level
  - claim: The layer works best on the input (Appendix D)
    theirs: Curves only
  - claim: It helps under changed physics on CartPole (Appendix J)
    theirs: Curves only
    ours: "{lee_appendix_j_cartpole ppo_baseline test} → {lee_appendix_j_cartpole ppo_netrand + MC(10) test}"
    budget: 300k steps
    held: "No"
  - claim: It helps under changed physics on Hopper (Appendix J)
    theirs: Curves only
    ours: "{lee_appendix_j_hopper trpo_baseline test} → {lee_appendix_j_hopper trpo_netrand + MC(10) test}"
    budget: 1M steps
    held: Too short to tell
  - claim: It can still learn a task with good and bad coins (Appendix K)
    theirs: Curves only
  - claim: It does best if a tenth of the draws are clean (Appendix L)
    theirs: Curves only

li:
  - claim: CNSN helps in unseen weather on CARLA, more than SVEA does (Table 1)
    theirs: 76 → 230, against 153
  - claim: It helps in new colours on DMC (Table 4)
    theirs: 586 → 679 on cartpole, with DrQ
    ours: "{swingup drqv2_baseline color_hard} → {swingup drqv2_cnsn color_hard}"
    budget: 224k frames of DrQ-v2, with small frames and gentler settings
    held: "Yes, by little"
  - claim: The same, with DrQ-v2's and CNSN's published settings
    theirs: As above
    ours: "{short_cartpole drqv2_baseline color_hard} → {short_cartpole drqv2_cnsn color_hard}"
    budget: 100k frames, with two seeds and one
    held: Too short to tell
  - claim: It helps in front of videos on DMC (Table 2)
    theirs: 138 → 171 on cartpole's hard videos, with DrQ
    ours: "{swingup drqv2_baseline video_hard} → {swingup drqv2_cnsn video_hard}"
    budget: 224k frames, as above
    held: "Yes, by little"
  - claim: It slows learning, but tolerably (Figure 4)
    theirs: Curves only
    ours: "Seen return of {swingup drqv2_baseline train} → {swingup drqv2_cnsn train}"
    budget: 224k frames, as above
    held: It slows short runs much
  - claim: It adds to SVEA and PIE-G (Table 2)
    theirs: 377 → 480 and 633 → 669 on walker's hard videos
  - claim: It helps on new levels of Procgen (Table 3)
    theirs: 27.8 → 28.5 on Starpilot, and 5.2 → 6.7 on Jumper
    ours: "{starpilot ppo_baseline test} → {starpilot ppo_cnsn test} on Starpilot"
    budget: 250k steps, for their 25M
    held: Too short to tell
  - claim: It needs CrossNorm and the crop, and SelfNorm alone hurts (Table 4)
    theirs: 815 on walker's hard colours, 634 without the crop, and 188 with SelfNorm alone
  - claim: It beats BatchNorm and spectral norm, and belongs after the convolution (Table 5)
    theirs: 815 there, against 257, 525 and 697
