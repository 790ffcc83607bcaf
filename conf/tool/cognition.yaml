# @package _global_
# A Chatbot that answers from evidence or abstains. Without init_from, null takes the default.
defaults:
  - /data: questions

job: cognition
batch_size: 16
model:
  encoder: null  # for relevance and memory: sentence-transformers/all-MiniLM-L6-v2
  verifier: null  # cross-encoder/nli-deberta-v3-small
  read_apart: null  # true; false reads the sources together, for answers that need several
  verification_scope: null  # source, or joint
  proposal_count: null  # 3
  max_input_tokens: null  # 512
  max_new_tokens: null  # 64
  memory: null  # such as {capacity: 10000, top_k: 5}
selection:  # the thresholds answer as much of the validation data as these bounds allow
  min_precision: 0.85  # the share of answers that match exactly
  min_abstention: 0.95  # with unrelated evidence
module:
  _target_: tensorcode.lightning.cognition.CognitionModule
  selection: ${selection}
  verifier_lr: 3e-5
