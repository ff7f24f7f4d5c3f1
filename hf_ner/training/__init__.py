"""Fine-tuning: arguments, batching and the trainer."""
