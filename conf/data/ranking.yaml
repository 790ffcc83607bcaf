defaults:
  - files

evidence: keep  # or, as an ablation, removed or shuffled
max_unknown_share: 0.25
teacher: ${teacher}
