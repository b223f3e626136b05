"""The CPU: forms of operations that vectorise, batching in lanes, and XLA's settings."""
