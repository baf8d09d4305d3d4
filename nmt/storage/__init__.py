"""What lies on disk: safe writes, tensors, the workspace, and older formats."""
