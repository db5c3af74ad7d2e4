"""Mean gaps at ten evaluations a round."""
