"""Feature Lenses: small modules that give a frozen ResNet back its upright features."""
