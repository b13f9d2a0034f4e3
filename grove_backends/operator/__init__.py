"""The reconcilers, which observe, plan and write, and the process around them."""
