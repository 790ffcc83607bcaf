# Settings of `tensorcode chat`.
defaults:
  - _self_
  - hydra_quiet

artifact: ???
documents: null  # a folder of text and Markdown files, for a cognitive Chatbot to answer from
system: null  # a system message, for a model that was trained with one
session: null  # a file that the conversation is resumed from and saved to after each turn
corrections: corrections.jsonl  # where /correct adds its training records
source: tensorcode chat  # who gives the corrections
device: auto  # auto, cpu or cuda
