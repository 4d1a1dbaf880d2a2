"""Fine-tuning: RC-CNN's recipe, started from a trained model."""
