output_dir: run
seed: 0
foundation: null
foundation_revision: null
freeze_foundation: null
init_from: null
allow_forgetting: null
architecture: standard
model:
  dimensions: 8
  slots: null
  steps: null
  max_tokens: null
  vocabulary_size: null
  warm_start: null
  linear_start: null
prompts: {}
batch_size: 8
micro_batch_size: null
optimizer:
  lr: null
  foundation_lr: null
  embedding_lr: null
  weight_decay: null
  beta1: null
  beta2: null
  warmup: null
  schedule: null
  clip: null
  link_lr: null
early_stopping:
  patience: auto
checkpoint:
  every_minutes: 10
  every_steps: null
gates: {}
export: true
export_format: null
quantize: null
workspace_ablation: null
cuda_graphs: true
callbacks: {}
module:
  optimizer:
    lr: null
    foundation_lr: null
    embedding_lr: null
    weight_decay: null
    beta1: null
    beta2: null
    warmup: null
    schedule: null
    clip: null
    link_lr: null
  workspace_ablation: null
  cuda_graphs: true
  seed: 0
  distillation:
    share: 0.5
    temperature: 2.0
  token_dropout: null
  _target_: tensorcode.lightning.investigator.DecisionModule
  label_smoothing: null
  focal_gamma: 0.0
  calibrate: true
  abstain:
    precision: null
trainer:
  max_epochs: null
  min_epochs: null
  max_steps: 6
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32
  val_check_interval: null
  check_val_every_n_epoch: 1
  log_every_n_steps: 20
  enable_progress_bar: true
logger: {}
loss:
  token_dropout: null
  label_smoothing: null
  class_weights: null
  focal_gamma: 0.0
teacher: null
distillation:
  share: 0.5
  temperature: 2.0
data:
  train: tickets.jsonl
  val: null
  test: null
  columns: {}
  ignore_columns: null
  header: null
  encoding: null
  sheet: null
  min_score: null
  skip_bad_rows: null
  allow_target_in_prompt: null
  publish_sources: null
  val_fraction: 0.1
  folds: null
  fold: null
  num_workers: 0
  cache_dir: null
  batch_size: 8
  micro_batch_size: null
  seed: 0
  evidence: keep
  max_unknown_share: 0.25
  teacher: null
  _target_: tensorcode.datamodules.feedback.FeedbackDataModule
  class_weights: null
  label_case: refuse
  label_separator: null
  unknown_label: null
job: decision
calibrate: true
abstain:
  precision: null
