"""`minimize`, and the methods that it shares with `Adaptive` and `Newton`."""
