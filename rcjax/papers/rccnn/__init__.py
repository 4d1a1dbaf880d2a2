"""RC-CNN: train on two transformed views of each image, with consistency losses between them."""
