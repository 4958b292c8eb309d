"""Offline reconstruction of recordings and imported frames."""
