"""What wraps a user's function: derivatives, `compile`, and the ways around them."""
