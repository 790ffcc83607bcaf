# Settings of `tensorcode train`. A null leaves the choice to the tool.
defaults:
  - _self_
  - hydra_quiet
  - trainer: default
  - logger: csv
  - callbacks: null
  - tool: investigator
  - experiment: null

output_dir: runs/${job}
seed: 0

foundation: null  # a Hub id or a folder; null trains from scratch
foundation_revision: null
freeze_foundation: null
init_from: null  # an artifact to go on from
allow_forgetting: null  # true goes on from init_from without its data, whatever that costs
architecture: standard  # rankers: standard or cross
model: {}  # sizes and limits of the tool
prompts: {}

batch_size: 32  # records an optimiser step, over all ranks
micro_batch_size: null  # the most records that one device takes at once

optimizer:
  lr: null
  foundation_lr: null
  embedding_lr: null
  weight_decay: null
  beta1: null
  beta2: null
  warmup: null  # a share of all steps if below 1, else a number of steps
  schedule: null  # linear, cosine or constant
  clip: null

early_stopping:
  patience: auto  # validations without progress; null never stops early

checkpoint:
  every_minutes: 10  # and after each validation
  every_steps: null

gates: {}  # such as gates.accuracy=0.9: bounds on validation metrics that an export must meet
export: true
export_format: null  # also onnx, transformers or sentence_transformers, beside the artifact
quantize: null  # int8, for onnx
workspace_ablation: null  # train with the workspace `zero` or `bypass`; needs export=false
cuda_graphs: true
callbacks: {}  # any of Lightning's, as in callbacks.NAME._target_=CLASS

module:
  optimizer: ${optimizer}
  workspace_ablation: ${workspace_ablation}
  cuda_graphs: ${cuda_graphs}
  seed: ${seed}
