"""Training and fine-tuning on labelled rows."""
