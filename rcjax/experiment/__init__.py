"""From a config to a run, and from a stored run to a model. Only this package reads configs."""
