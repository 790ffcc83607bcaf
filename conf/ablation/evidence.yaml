# @package arms
# In training and in evaluation alike.
evidence_removed:
  data:
    evidence: removed
evidence_shuffled:
  data:
    evidence: shuffled
