# @package arms
# Trained and evaluated without the workspace.
workspace_bypassed:
  workspace_ablation: bypass
  export: false
workspace_zeroed:
  workspace_ablation: zero
  export: false
