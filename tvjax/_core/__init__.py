"""The pytree base, parameters, points and files that the whole package uses."""
