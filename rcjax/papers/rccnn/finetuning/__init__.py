"""What it takes for RC-CNN's recipe to start from a trained model."""
