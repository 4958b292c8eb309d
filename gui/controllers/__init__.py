"""The only callers of `instrument`. Slow work runs on threads, and ends in a signal."""
